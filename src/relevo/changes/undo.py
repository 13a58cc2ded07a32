"""Taking a run's changes back out of the user's files, around whatever the user has done to them."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from relevo.changes.patches import settled
from relevo.changes.target import Host, Target, in_thread
from relevo.changes.worktrees import kept_in
from relevo.domain.changes import Edit, Undone
from relevo.domain.errors import UsageError
from relevo.domain.lifecycle import RUN_ACTIVE
from relevo.domain.threads import to_the_end
from relevo.ledger import changes, views
from relevo.workspace.filelock import file_lock
from relevo.workspace.git import writing
from relevo.workspace.git.merging import by_file, reverted
from relevo.workspace.git.repository import Repository


async def undo(host: Host, run: str, *, unsure_too: bool = False) -> Undone:
    store = host.store
    status, working = await store.read(views.status, run), await store.read(changes.being_worked_on, run)
    if status in RUN_ACTIVE or working:
        raise UsageError(f"Run {run} is still active. Let it end, or first: relevo cancel {run}")
    if (target := await settled(host, run)) is None:
        return Undone()
    if target.branch:
        raise UsageError(f"Run {run} changed none of your files. Its commits are on the branch {target.branch}.")
    async with file_lock(target.repo.root):
        return await to_the_end(_undo(target, unsure_too))


async def _undo(target: Target, unsure_too: bool) -> Undone:
    repo, made = target.repo, await target.store.read(changes.made, target.run)
    left = [edit for change in made for edit in change.edits if not edit.undone]
    chosen = {edit for edit in left if edit.sure or unsure_too}
    edits, clashes = await in_thread(_reversed, repo, [edit for edit in left if edit in chosen])
    saved = await in_thread(_save_copies, repo, edits, kept_in(repo.home, target.run))
    await in_thread(writing.write, repo, edits)

    restored = {edit.path for edit in edits}  # not one that only lacks the change for now, as after `git stash`

    def marked(edit: Edit) -> Edit:
        return replace(edit, undone=True) if edit in chosen and edit.path in restored else edit

    await target.store.write(changes.amend, [replace(change, edits=(*map(marked, change.edits),)) for change in made])
    return Undone(
        restored=tuple(sorted(map(repo.name, restored))),
        clashes=tuple(sorted(map(repo.name, clashes))),
        unsure=tuple(sorted({repo.name(edit.path) for edit in left if edit not in chosen})),
        saved=saved,
    )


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
