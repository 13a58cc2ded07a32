"""Where the sandbox cannot stop writes to protected paths: undoing those that matter most, and noticing others."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from relevo.workspace.environment import is_env_file
from relevo.workspace.paths import real
from relevo.workspace.sandbox.spare import Spare

Content = tuple[int, bytes] | Path  # a file's mode and bytes, or a link's target


class ProtectedPaths:
    def __init__(self, protected: list[Path], keep_in: Path) -> None:
        self.keep_in, self.undone, self.note = keep_in, False, ""
        self.restored: list[Path] = []  # small, and able to run code or widen a later run
        self.spare: Spare | None = None
        noticed = []
        for path in protected:
            if path.name == ".git" and path.is_dir():
                self.restored += [path / "config", path / "commondir", path / "hooks"]
                noticed += [path / "HEAD", path / "index", path / "logs/HEAD"]
                with suppress(OSError):
                    self.spare = None if path.is_symlink() else Spare(path, keep_in)
            elif path.name == ".relevo" or (path.name == ".git" and path.is_file()):
                self.restored.append(path)
            else:
                noticed.append(path)
        # The user may edit these at any time, so they are not put back. What they held is kept.
        self.env_files = {
            path: found for each in noticed if is_env_file(each.name) and each.is_file() for path, found in _read(each)
        }
        self.contents, self.stamps = self._contents(), {path: _stamp(path) for path in noticed}

    def _contents(self) -> dict[Path, Content]:
        return dict(found for path in filter(_in_place, self.restored) for found in _read(path))

    def finish(self) -> None:
        """Put back what changed, and say so. The change could be the user's own, so a copy of it is kept."""
        changed, notes = self._recover_git() + self._restore(), []
        if changed:
            notes.append(
                f"Protected, so put back as before: {_names(changed)}. The changed copies are in {self._kept}. "
                "Say so in your report. The user can open a path with --allow-write DIR."
            )
        if touched := [path for path, stamp in self.stamps.items() if _stamp(path) != stamp]:
            notes.append(f"Protected, but changed while the command ran: {_names(touched)}. Say so in your report.")
        for path in self.env_files.keys() & touched:
            _write(copy := self._kept / path.relative_to(path.anchor), self.env_files[path])
            notes.append(f"{path.name} as it was before is in {copy}.")
        self.undone, self.note = bool(changed), " ".join(notes)

    def _recover_git(self) -> list[Path]:
        if not (spare := self.spare):
            return []
        if needed := spare.is_needed() and spare.git.parent.is_dir() and _in_place(spare.git):
            self._set_aside(spare.git)
            spare.put_back()
        spare.close()
        return [spare.git] if needed else []

    def _restore(self) -> list[Path]:
        now = self._contents()
        changed = sorted(path for path in now.keys() | self.contents if now.get(path) != self.contents.get(path))
        for path in filter(now.__contains__, changed):
            self._set_aside(path)
        for path in filter(_in_place, self.contents.keys() & changed):
            _write(path, self.contents[path])
        return changed

    def _set_aside(self, path: Path) -> None:
        if os.path.lexists(path):
            copy = self._kept / path.relative_to(path.anchor)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, copy)

    @cached_property
    def _kept(self) -> Path:
        self.keep_in.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="undone-", dir=self.keep_in))


def _in_place(path: Path) -> bool:
    """False if a folder above `path` has become a link, which could lead anywhere."""
    return real(path.parent) == path.parent


def _read(path: Path) -> Iterator[tuple[Path, Content]]:
    if path.is_symlink():
        yield path, path.readlink()
    elif not os.access(path, os.R_OK):
        return
    elif path.is_dir():
        for entry in path.iterdir():
            yield from _read(entry)
    elif path.is_file():
        yield path, (path.stat().st_mode, path.read_bytes())


def _write(path: Path, content: Content) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        shutil.rmtree(path)  # only folders are left in it: its files have been moved
    path.unlink(missing_ok=True)
    if isinstance(content, Path):
        path.symlink_to(content)
    else:
        path.write_bytes(content[1])
        path.chmod(content[0])


def _stamp(path: Path) -> int | None:
    return path.lstat().st_mtime_ns if os.path.lexists(path) else None


def _names(paths: list[Path]) -> str:
    return ", ".join(map(str, paths[:10])) + (f" and {len(paths) - 10} more" if len(paths) > 10 else "")
