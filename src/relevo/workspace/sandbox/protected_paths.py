"""Where the sandbox cannot stop writes to protected paths: undoing those that matter most, and noticing others."""

import math
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from relevo.workspace.paths import real
from relevo.workspace.sandbox.spare import Spare
from relevo.workspace.sandbox.watch_records import Content, Held, Record, abandoned


class ProtectedPaths:
    """`root` is the user's own folder, if they are in that. The filter keeps each .git in `guarded` read-only."""

    def __init__(self, protected: list[Path], keep_in: Path, root: Path | None, guarded: set[Path]) -> None:
        self._keep_in, self.undone, self.note = keep_in, False, ""
        restored: list[Path] = []  # small, and able to run code or widen a later run
        noticed, git = [], None
        for path in protected:
            if path.name == ".git" and path.is_dir():
                restored += [path / "config", path / "commondir", path / "hooks"]
                if path not in guarded:
                    noticed += [path / "HEAD", path / "index", path / "logs/HEAD"]
                    git = git or (path if (path / "objects").is_dir() and not path.is_symlink() else None)
            elif path.name == ".relevo" or (path.name == ".git" and path.is_file()):
                restored.append(path)
            else:
                noticed.append(path)
        self._stamps = {path: _stamp(path) for path in noticed}
        self._record = Record(list(map(bytes, restored)), _contents(restored), bytes(git) if git else b"")
        self._held = Held(keep_in, root, self._record) if restored else None
        try:
            self._spare = Spare(git, self._held.folder) if git and self._held else None
        except OSError:
            self._close()
            raise

    def finish(self) -> None:
        """Put back what changed, and say so."""
        restoring, notes = _Restoring(self._keep_in, self._record), []
        if self._spare and self._held:
            if self._spare.is_needed():
                restoring.put_back_git(self._held.folder)
            self._spare.close()
        restoring.put_back_files()
        self._close()
        if restoring.changed:
            notes.append(
                f"Protected, so {restoring.note}. Say so in your report."
                " The user can open a path with --allow-write DIR."
            )
        if touched := [path for path, stamp in self._stamps.items() if _stamp(path) != stamp]:
            notes.append(f"Protected, but changed while the command ran: {_names(touched)}. Say so in your report.")
        self.undone, self.note = bool(restoring.changed), " ".join(notes)

    def _close(self) -> None:
        if self._held:
            self._held.close()


def finish_abandoned(keep_in: Path, root: Path) -> Iterator[str]:
    """Finish the watches of killed processes, and say what that took."""
    for folder, record, ended in abandoned(keep_in, root):
        restoring = _Restoring(keep_in, record)
        if (folder / "git").exists() and not (_path(record.git) / "objects").exists():
            restoring.put_back_git(folder)
        later = restoring.put_back_files(until=ended)
        if restoring.changed:
            yield f"a command changed protected files before its worker was killed, so they are {restoring.note}"
        if later:
            yield f"changed after a worker was killed, so left as it is. See that it is yours: {_names(later)}"


class _Restoring:
    """A change could be the user's own, so a copy of it is kept."""

    def __init__(self, keep_in: Path, record: Record) -> None:
        self._keep_in, self._record = keep_in, record
        self.changed: list[Path] = []

    @property
    def note(self) -> str:
        return f"put back as before: {_names(self.changed)}. The changed copies are in {self._kept}"

    def put_back_git(self, folder: Path) -> None:
        if (git := _path(self._record.git)).parent.is_dir() and _in_place(git):
            self._set_aside(git)
            shutil.move(folder / "git", git)
            self.changed.append(git)

    def put_back_files(self, until: float = math.inf) -> list[Path]:
        """Returns those that it leaves, since they were written after `until`, when no command could have."""
        before, now = self._record.contents, _contents(map(_path, self._record.restored))
        changed = sorted(name for name in now.keys() | before if now.get(name) != before.get(name))
        later = [name for name in changed if name in now and os.lstat(name).st_ctime > until]
        changed = [name for name in changed if name not in later]
        for name in filter(now.__contains__, changed):
            self._set_aside(_path(name))
        for name in before.keys() & changed:
            if _in_place(path := _path(name)):
                _write(path, before[name])
        self.changed += map(_path, changed)
        return list(map(_path, later))

    def _set_aside(self, path: Path) -> None:
        if os.path.lexists(path):
            copy = self._kept / path.relative_to(path.anchor)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, copy)

    @cached_property
    def _kept(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="undone-", dir=self._keep_in))


def _path(name: bytes) -> Path:
    return Path(os.fsdecode(name))


def _contents(paths: Iterable[Path]) -> dict[bytes, Content]:
    return {bytes(file): content for path in filter(_in_place, paths) for file, content in _read(path)}


def _in_place(path: Path) -> bool:
    """False if a folder above `path` has become a link, which could lead anywhere."""
    return real(path.parent) == path.parent


def _read(path: Path) -> Iterator[tuple[Path, Content]]:
    if path.is_symlink():
        yield path, (stat.S_IFLNK, bytes(path.readlink()))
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
    if stat.S_ISLNK(content[0]):
        path.symlink_to(_path(content[1]))
    else:
        path.write_bytes(content[1])
        path.chmod(content[0])


def _stamp(path: Path) -> int | None:
    return path.lstat().st_mtime_ns if os.path.lexists(path) else None


def _names(paths: list[Path]) -> str:
    return ", ".join(map(str, paths[:10])) + (f" and {len(paths) - 10} more" if len(paths) > 10 else "")
