"""A run without a terminal: a few lines of progress on stderr."""

from relevo.cli.output import closing_lines, questions, wording
from relevo.cli.output.board import Board
from relevo.cli.output.follow import PAUSING, Follower, signals
from relevo.cli.output.printing import warn
from relevo.domain.lifecycle import RUN_ACTIVE, TASK_ENDED
from relevo.domain.plan import ROOT
from relevo.domain.results import Event, Result

LISTED_TASKS = 50  # of a larger run, only trouble and each tenth of the way are told
_TROUBLE = (
    "retry",
    "model-retry",
    "model-changed",
    "lease-expired",
    "server-left-out",
    "file-skipped",
    "baseline-failed",
)


async def follow(board: Board, *, works: bool) -> Result:
    follower, result = Follower(board, works=works), board.result

    def interrupt() -> None:
        first = not follower.interrupted
        follower.interrupt()
        if works and first:
            warn(PAUSING)

    with signals(interrupt, follower.stop):
        if result.status in RUN_ACTIVE:
            warn("\n".join([f"Run {result.run_id}: {wording.terms(result)}", *board.flows]))
        return await follower.follow(lambda event: _tell(board, event))


def close(result: Result, steps: list[closing_lines.Advice]) -> None:
    state = f"Run {result.run_id} is {result.status}" if result.status != "failed" else f"Run {result.run_id} failed"
    lines = [f"{state}." if result.status == "queued" else f"{state}: {closing_lines.summary(result)}"]
    lines += filter(None, [result.error, *closing_lines.about_changes(result), result.queue and result.notice])
    lines += questions.with_commands(result.questions)
    warn("\n".join(lines + closing_lines.laid_out(steps)))


def _tell(board: Board, event: Event) -> None:
    if event.task and "until" in event.detail:  # one line stands for all the tasks that wait until then
        if event.detail["until"] != board.told_until:
            warn(f"{event.task}: {board.rows.get(event.task, board.root).doing}")
        board.told_until = event.detail["until"]
        return
    if event.type == "asked":  # other tasks may go on for hours
        if asked := [each for each in board.questions if each.id == event.detail["question"]]:
            warn("\n".join(questions.with_commands(asked)))
        return
    if event.task is None or (event.task == ROOT and event.type not in _TROUBLE):
        return
    row, total = board.rows.get(event.task, board.root), len(board.rows)
    if event.type in _TROUBLE or (event.type == "payer" and total <= LISTED_TASKS):
        warn(f"{row.name}: {row.doing}")
    elif event.type == "failed" or (event.type in TASK_ENDED and total <= LISTED_TASKS):
        warn(f"[{board.ended}/{total}] {row.name}: {event.type}{row.doing and f' ({row.doing})'}")
    elif event.type in TASK_ENDED and board.ended % (total // 10) == 0:
        warn(f"[{board.ended}/{total}] {wording.spend(board.usage)}")
