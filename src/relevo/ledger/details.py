"""What a person who reviews a run needs, beside its result."""

from relevo.domain.changes import Change, changed_files
from relevo.domain.overview import Patch, PatchState, TaskDetail
from relevo.domain.runs import Outcome
from relevo.domain.spending import spend_of
from relevo.ledger import changes, views
from relevo.ledger.rows import or_else, read_outcome
from relevo.ledger.store import Tx


async def tasks(tx: Tx, run: str) -> dict[str, TaskDetail]:
    found = {}
    for name, retry_at, text, ended in await tx.all(
        "SELECT name, retry_at, state, outcome FROM tasks WHERE run = $1 ORDER BY position", run
    ):
        state = views.shown_state(text)
        outcome = or_else(read_outcome, ended, None) if ended else None
        found[name] = TaskDetail(
            spend=spend_of(state.usage.values()),
            until=state.wait.until if state.wait else retry_at,
            unread=tuple(note.text for note in state.notes if note.kind == "person"),
            report=_long_report(outcome),
        )
    return found


def _long_report(outcome: Outcome | None) -> str | None:
    return outcome.report if outcome and outcome.summary else None


async def patches(tx: Tx, run: str) -> list[Patch]:
    """What each task has changed, in the order in which it landed, and then what has not landed."""
    by_task: dict[str, list[Change]] = {}
    for change in await changes.made(tx, run):
        by_task.setdefault(change.task, []).append(change)
    unmerged = {task: work for task, work in sorted((await changes.work(tx, run)).items()) if work.patch}
    found = []
    for task, made in by_task.items():
        if task not in unmerged and (files := changed_files(made)):
            commit = next((change.commit for change in reversed(made) if change.commit), None)
            found.append(Patch(task, _state(made), len(files), commit))
    return found + [Patch(task, "unmerged", len(work.patch)) for task, work in unmerged.items()]


def _state(made: list[Change]) -> PatchState:
    undone = {edit.undone for change in made for edit in change.edits}
    return "partly-undone" if len(undone) > 1 else "undone" if True in undone else "landed"
