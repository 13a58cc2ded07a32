"""Installing from a lock file that the run has changed. It is done once, and the run's later worktrees get a copy."""

import hashlib
import os
import secrets
import shlex
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from relevo.changes.target import in_thread
from relevo.domain.lock_files import installer_of
from relevo.task.commands import approve_unconfined
from relevo.task.job import Job
from relevo.workspace import Finished, Workspace, overlay
from relevo.workspace.dependencies import NAMES_ITS_FOLDER, aim_files
from relevo.workspace.git.worktree import Worktree
from relevo.workspace.mirror import remove
from relevo.workspace.overlay import Overlay


class Installs:
    """`folder` is the run's. For each version of a lock file it holds its path and, later, what was installed."""

    def __init__(self, folder: Path, worktree: Worktree) -> None:
        self._folder, self._worktree = folder, worktree

    def note(self, changed: list[bytes]) -> list[str]:
        """Those that are lock files. Even once the checkout has this version of one, it lacks the install."""
        locks = [path for path in map(os.fsdecode, changed) if installer_of(path) and self._is_file(path)]
        for path in locks:
            (place := self._place(path)).mkdir(parents=True, exist_ok=True)
            if not (place / "path").exists():
                (place / "path").write_bytes(os.fsencode(path))
        return locks

    async def bring_in(self, job: Job, workspace: Workspace, *, aimed: bool) -> Finished | None:
        """Install what is due, and return an install that failed and so left older packages in place."""
        for path in await in_thread(self._due):
            installer, place = installer_of(path), await in_thread(self._place, path)
            assert installer is not None
            folder = (self._worktree.top / path).parent
            had_any = (folder / installer.folder).is_dir()
            if (place / "done").exists():
                await in_thread(self._copy_in, Overlay(place / "done/files"), aimed)
            elif installer.exactly and (had_any or installer.folder == "node_modules"):
                command = f"cd {shlex.quote(os.path.relpath(folder, workspace.root))} && {installer.exactly}"
                await approve_unconfined(job, command)
                began = await in_thread(self._worktree.now)
                finished = await workspace.run(command, timeout=job.check_seconds)
                if finished.exit_code and installer.has_scripts and not workspace.allow_network:
                    finished = await self._without_scripts(job, workspace, command, place) or finished
                if finished.exit_code == 0:
                    await in_thread(self._keep, place, began, aimed)
                elif had_any:
                    return replace(finished, output=f"`{installer.exactly}` failed for {path}:\n{finished.output}")
        return None

    def lacking_scripts(self) -> list[str]:
        """The lock files that this worktree changes, and whose packages were installed without their scripts."""
        locks = self.note(self._worktree.differing)
        return [path for path in locks if (self._place(path) / "no-scripts").exists()]

    async def _without_scripts(self, job: Job, workspace: Workspace, command: str, place: Path) -> Finished | None:
        """Many scripts download something, which none can here. The copy has what they made for the checkout."""
        await approve_unconfined(job, command := f"{command} --ignore-scripts")
        if (finished := await workspace.run(command, timeout=job.check_seconds)).exit_code != 0:
            return None
        (place / "no-scripts").touch()
        return finished

    def _due(self) -> list[str]:
        self.note(self._worktree.differing)
        noted = {os.fsdecode(file.read_bytes()) for file in self._folder.glob("*/path")}
        return sorted(path for path in noted if self._is_file(path) and self._place(path).exists())

    def _is_file(self, path: str) -> bool:
        return (file := self._worktree.top / path).is_file() and not file.is_symlink()

    def _place(self, path: str) -> Path:
        content = (self._worktree.top / path).read_bytes()
        return self._folder / hashlib.sha256(os.fsencode(path) + b"\0" + content).hexdigest()[:16]

    def _keep(self, place: Path, began: int, aimed: bool) -> None:
        worktree, draft = self._worktree, place / f"draft-{secrets.token_hex(4)}"
        written = worktree.outside_the_tree(worktree.written())
        made = [path for path in written.made if (worktree.top / path).lstat().st_ctime_ns >= began]
        (kept := Overlay(draft / "files")).take(worktree.top, written._replace(made=made), overlay.copy)
        if aimed:
            aim_files(kept.folder, _may_name_folder(kept.folder, made), worktree.top, worktree.repo.top)
        with suppress(OSError):  # another worktree was first
            draft.rename(place / "done")
        remove(draft)

    def _copy_in(self, kept: Overlay, aimed: bool) -> None:
        top = self._worktree.top
        files = self._worktree.not_indexed(kept.files())
        kept.delete_from(top)
        kept.lay_over(top, overlay.copy, files)
        if aimed:
            aim_files(top, _may_name_folder(top, files), self._worktree.repo.top, top)


def _may_name_folder(top: Path, paths: list[str]) -> list[str]:
    return [path for path in paths if NAMES_ITS_FOLDER.search(path) or (top / path).is_symlink()]
