"""Taking a run's changes back out of the user's files, around whatever the user has done to them, and back in."""

import shutil
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from relevo.changes import deleted_refs, modes, staged, swaps
from relevo.changes.folders import kept_in
from relevo.changes.patches import settled
from relevo.changes.spares import Spares
from relevo.changes.target import Host, Target, in_thread
from relevo.domain.changes import Change, Chmod, Edit, Swap, Undone
from relevo.domain.errors import RelevoError, UsageError
from relevo.domain.lifecycle import RUN_ACTIVE
from relevo.domain.text import line
from relevo.domain.threads import to_the_end
from relevo.ledger import changes, views
from relevo.workspace.filelock import file_lock
from relevo.workspace.git import writing
from relevo.workspace.git.merging import by_file, reverted
from relevo.workspace.git.repository import Repository

AnyStep = Edit | Swap | Chmod
Step = TypeVar("Step", Edit, Swap, Chmod)


async def undo(host: Host, run: str, *, unsure_too: bool = False) -> Undone:
    if (target := await _users_files(host, run)) is None:
        return Undone()
    async with file_lock(target.repo.root):
        return await to_the_end(_undo(target, unsure_too))


async def redo(host: Host, run: str) -> tuple[str, ...]:
    """Put back all that `undo` took out, or none of it, and return the files that changed."""
    target = await _users_files(host, run)
    made = await host.store.read(changes.made, run)
    if target is None or not any(step.undone for step in (*_steps(made), *_staged(made))):
        raise UsageError(f"Nothing of run {run} is undone. For a patch that was held back: relevo apply {run} TASK")
    async with file_lock(target.repo.root):
        return await to_the_end(_redo(target))


async def _users_files(host: Host, run: str) -> Target | None:
    store = host.store
    status, working = await store.read(views.status, run), await store.read(changes.being_worked_on, run)
    if status in RUN_ACTIVE or working:
        raise UsageError(f"Run {run} is still active. Let it end, or first: relevo cancel {run}")
    if (target := await settled(host, run)) and target.branch:
        raise UsageError(f"Run {run} changed none of your files. Its commits are on the branch {target.branch}.")
    return target


async def _undo(target: Target, unsure_too: bool) -> Undone:
    repo, made = target.repo, await target.store.read(changes.made, target.run)
    spares, left = Spares(repo, target.run), [step for step in _steps(made) if not step.undone]
    chosen = [step for step in left if step.sure or unsure_too]

    await in_thread(spares.let_go)  # a run that goes on afterwards makes them anew
    by_path = swaps.joined(step for step in chosen if isinstance(step, Swap))
    wanted = [swaps.backwards(steps[-1]) for steps in by_path.values()]
    swapped, clashes = await in_thread(swaps.possible, repo, spares, wanted)
    await in_thread(swaps.make, repo, spares, swapped)

    edits, edit_clashes = await in_thread(_reversed, repo, [step for step in chosen if isinstance(step, Edit)])
    saved = await in_thread(_save_copies, repo, edits, kept_in(repo.home, target.run))
    made[-1:] = [replace(last, modes=(*last.modes, *modes.to_be_deleted(repo, edits))) for last in made[-1:]]
    await in_thread(_write, repo, edits, made)
    backwards = [Chmod(step.path, step.after, step.before) for step in reversed(chosen) if isinstance(step, Chmod)]
    done: list[AnyStep] = [*edits, *swapped]
    done += await in_thread(modes.make, repo, backwards, {step.path for step in done})
    gone = [ref for change in made for ref in change.deleted_refs]
    refs = await in_thread(deleted_refs.restore, repo, [ref for ref in gone if ref.sure or unsure_too])
    still_gone = await in_thread(deleted_refs.missing, repo, gone) if gone else ()

    entries = [step for step in _staged(made) if not step.undone and (step.sure or unsure_too)]
    restaged, staged_since = await in_thread(staged.make, repo, staged.backwards(entries))
    unsure_entries = {step.path for step in _staged(made) if not (step.undone or step.sure or unsure_too)}

    # Not a file that only lacks the change for now, as after `git stash`.
    restored = {step.path for step in done}
    entries = [step for step in entries if step.path in restaged]
    await _mark(target, made, {step for step in chosen if step.path in restored}, set(entries), undone=True)
    unsure = [step for step in left if not (step.sure or unsure_too or (isinstance(step, Swap) and step.lost))]
    return Undone(
        restored=(*_names(repo, done), *map(deleted_refs.name_of, refs), *staged.names_of(repo, restaged)),
        clashes=(*sorted(map(repo.name, clashes | edit_clashes)), *staged.names_of(repo, staged_since)),
        unsure=(
            *_names(repo, unsure),
            *staged.names_of(repo, unsure_entries),
            *(deleted_refs.name_of(ref) for ref in still_gone if not (ref.sure or unsure_too)),
        ),
        saved=saved,
        lost=(*_names(repo, _lost(made)), *(deleted_refs.name_of(ref) for ref in still_gone if ref.sure or unsure_too)),
    )


async def _redo(target: Target) -> tuple[str, ...]:
    repo, made = target.repo, await target.store.read(changes.made, target.run)
    spares, undone = Spares(repo, target.run), [step for step in _steps(made) if step.undone]
    undoing = [Edit(step.path, step.after, step.before) for step in reversed(undone) if isinstance(step, Edit)]
    edits, clashes = await in_thread(_reversed, repo, undoing)
    wanted = [steps[-1] for steps in swaps.joined(step for step in undone if isinstance(step, Swap)).values()]
    edited = {edit.path for edit in edits}  # those can be judged only once they are written
    clashes |= (await in_thread(swaps.possible, repo, spares, [one for one in wanted if one.path not in edited]))[1]
    if clashes:
        names = line(", ".join(sorted(map(repo.name, clashes))), 1000)
        raise RelevoError(f"Nothing was applied: the run's changes clash with later ones to {names}. Revert those.")
    await in_thread(_write, repo, edits, made)
    swapped, _ = await in_thread(swaps.possible, repo, spares, wanted, edited)
    await in_thread(swaps.make, repo, spares, swapped)
    done: list[AnyStep] = [*edits, *swapped]
    chmods = [step for step in undone if isinstance(step, Chmod)]
    done += await in_thread(modes.make, repo, chmods, {step.path for step in done})
    entries = [step for step in _staged(made) if step.undone]
    restaged, _ = await in_thread(staged.make, repo, entries)
    await _mark(target, made, set(undone), set(entries), undone=False)
    return (*_names(repo, done), *staged.names_of(repo, restaged))


async def lost(host: Host, run: str) -> tuple[str, ...]:
    """The files that were written over or deleted while a command ran, and of which no copy could be kept."""
    gone = _lost(await host.store.read(changes.made, run))
    target = await settled(host, run) if gone else None
    return _names(target.repo, gone) if target else ()


async def count_deleted(host: Host, run: str) -> int:
    """How many files commands deleted that `diff` does not show, and that `undo` can still bring back."""
    made = await host.store.read(changes.made, run)
    last = (steps[-1] for steps in swaps.joined(swap for change in made for swap in change.swaps).values())
    return sum(
        bool(swap.before) and not (swap.after or swap.undone or swap.lost or swaps.is_folder(swap)) for swap in last
    )


def _lost(made: Sequence[Change]) -> list[Swap]:
    by_path = swaps.joined(swap for change in made for swap in change.swaps)
    return [swap for steps in by_path.values() for swap in steps if swap.lost]


def _steps(made: Sequence[Change]) -> list[AnyStep]:
    steps = list[AnyStep]()
    for change in made:
        steps += [*change.edits, *change.swaps, *change.chmods]
    return steps


def _names(repo: Repository, steps: Sequence[AnyStep]) -> tuple[str, ...]:
    files = {step.path for step in steps if not (isinstance(step, Swap) and swaps.is_folder(step))}
    return tuple(sorted(map(repo.name, files)))


def _staged(made: Sequence[Change]) -> list[Edit]:
    return [step for change in made for step in change.staged]


async def _mark(
    target: Target, made: Sequence[Change], steps: Collection[AnyStep], entries: Collection[Edit], *, undone: bool
) -> None:
    def marked(all_steps: tuple[Step, ...], chosen: Collection[AnyStep] = steps) -> tuple[Step, ...]:
        return tuple(replace(step, undone=undone) if step in chosen else step for step in all_steps)

    amended = [
        replace(
            each,
            edits=marked(each.edits),
            swaps=marked(each.swaps),
            chmods=marked(each.chmods),
            staged=marked(each.staged, entries),
        )
        for each in made
    ]
    await target.store.write(changes.amend, amended)


def _write(repo: Repository, edits: Sequence[Edit], made: Sequence[Change]) -> None:
    with modes.restoring(repo, edits, {path: mode for change in made for path, mode in change.modes}):
        writing.write(repo, edits)


def _reversed(repo: Repository, made: Sequence[Edit]) -> tuple[list[Edit], set[bytes]]:
    edits, clashes = [], set()
    for path, steps in by_file(made).items():
        version, clean = reverted(repo, steps, now := repo.version(path))
        if not clean and now != steps[0].before:
            clashes.add(path)
        elif clean and version != now:
            edits.append(Edit(path, now, version))
    clashes.update(writing.obstructed(repo, edits))
    return [edit for edit in edits if edit.path not in clashes], clashes


def _save_copies(repo: Repository, edits: Sequence[Edit], folder: Path) -> str | None:
    if not (files := [repo.file(edit.path) for edit in edits if edit.before]):
        return None
    folder.mkdir(parents=True, exist_ok=True)
    saved = tempfile.mkdtemp(prefix="undone-", dir=folder)
    for file in files:
        (copy := saved / file.relative_to(repo.top)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, copy, follow_symlinks=False)
    return saved
