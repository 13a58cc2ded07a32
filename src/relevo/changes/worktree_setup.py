"""Making a new worktree ready for commands: its paths aimed, what is lent in place, and its packages installed."""

import os
from dataclasses import replace as with_fields
from pathlib import Path

from relevo.changes.installs import Installs
from relevo.changes.target import in_thread
from relevo.domain.text import line
from relevo.task.job import Job
from relevo.workspace import Finished, Workspace
from relevo.workspace.dependencies import MOST_OTHERS, aim_files, may_name_folder
from relevo.workspace.git.worktree import Worktree
from relevo.workspace.paths import real

# A worktree's .git is protected, so an install that set up hooks there would fail.
NO_HOOKS = {"HUSKY": "0", "LEFTHOOK": "0", "SKIP_INSTALL_SIMPLE_GIT_HOOKS": "1"}


async def as_workspace(
    job: Job, installs: Path, worktree: Worktree, *, may_mount: bool = True
) -> tuple[Workspace, Finished | None]:
    """The worktree as a workspace with its packages, and the install that failed, if one did."""
    assert job.workspace is not None
    repo = worktree.repo
    lent = tuple(repo.top / path for path in worktree.lent)
    workspace = with_fields(
        job.workspace, root=worktree.root, checkout=repo.root, history=repo.shared, lent=lent, notice=_notice(worktree)
    )
    workspace = with_fields(workspace, env={**workspace.env, **NO_HOOKS})
    aimed = not (may_mount and await workspace.is_mounted())
    await in_thread(_aim if aimed else _make_mount_points, worktree)
    if workspace.read_only:
        return workspace, None
    worktree.aimed += await in_thread(workspace.adopt_packages)
    return workspace, await Installs(installs, worktree).bring_in(job, workspace, aimed=aimed)


def _aim(worktree: Worktree) -> None:
    """Commands see the worktree at its own path, so what names the checkout must name that instead."""
    top, checkout = worktree.top, worktree.repo.top
    known, others = map(worktree.not_indexed, may_name_folder(worktree.copied))
    worktree.aimed = aim_files(top, {*known, *others[:MOST_OTHERS]}, checkout, top)
    for path in _free(worktree):
        (top / path).symlink_to(checkout / path)


def _make_mount_points(worktree: Worktree) -> None:
    for path in _free(worktree):
        if (worktree.repo.top / path).is_dir():
            (worktree.top / path).mkdir()
        else:
            (worktree.top / path).touch()


def _free(worktree: Worktree) -> list[str]:
    """What is lent, but for where the tree has put something else."""
    places = {path: worktree.top / path for path in worktree.lent}
    return [path for path, at in places.items() if at.parent.is_dir() and real(at) == at and not at.exists()]


def _notice(worktree: Worktree) -> str:
    def names(paths: list[str]) -> str:
        return line(", ".join(worktree.repo.name(os.fsencode(path)) for path in paths), 1000)

    lent = f"These are too large to copy, so they are read-only, and only commands see them: {names(worktree.lent)}."
    emptied = f"These caches are too large to copy, so they start empty: {names(worktree.emptied)}."
    return " ".join(text for text, paths in ((lent, worktree.lent), (emptied, worktree.emptied)) if paths)
