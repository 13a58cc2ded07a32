"""Where the sandbox cannot stop writes to protected paths: undoing those that matter most, and noticing others."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from relevo.workspace.environment import is_env_file
from relevo.workspace.sandbox.policy import real

Content = tuple[int, bytes] | Path  # a file's mode and bytes, or a link's target


class Watch:
    def __init__(self, protected: list[Path], keep_in: Path) -> None:
        self.keep_in, self.undone, self.note = keep_in, False, ""
        self.restored: list[Path] = []  # small, and able to run code or widen a later run
        noticed = []
        for path in protected:
            if path.name == ".git" and path.is_dir():
                self.restored += [path / "config", path / "commondir", path / "hooks"]
                noticed += [path / "HEAD", path / "index", path / "logs/HEAD"]
            elif path.name == ".relevo" or ((path.name == ".git" or is_env_file(path.name)) and path.is_file()):
                self.restored.append(path)
            else:
                noticed.append(path)
        self.contents, self.stamps = self._contents(), {path: _stamp(path) for path in noticed}

    def _contents(self) -> dict[Path, Content]:
        return dict(found for path in filter(_in_place, self.restored) for found in _read(path))

    def finish(self) -> None:
        """Put back what changed, and say so. The change could be the user's own, so a copy of it is kept."""
        now = self._contents()
        changed = sorted(path for path in now.keys() | self.contents if now.get(path) != self.contents.get(path))
        notes = []
        if changed:
            self.keep_in.mkdir(parents=True, exist_ok=True)
            kept = Path(tempfile.mkdtemp(prefix="undone-", dir=self.keep_in))
            for path in filter(now.__contains__, changed):
                copy = kept / path.relative_to(path.anchor)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, copy)
            for path in filter(_in_place, self.contents.keys() & changed):
                _write(path, self.contents[path])
            notes.append(
                f"Protected, so put back as before: {_names(changed)}. The changed copies are in {kept}. "
                "The user can open a path with --allow-write DIR."
            )
        if touched := [path for path, stamp in self.stamps.items() if _stamp(path) != stamp]:
            notes.append(f"Protected, but changed while the command ran: {_names(touched)}. Say so in your report.")
        self.undone, self.note = bool(changed), " ".join(notes)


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
