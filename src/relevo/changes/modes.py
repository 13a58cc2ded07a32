"""Git knows only whether a file is executable. The rest of a mode is recorded beside the edits."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from relevo.domain.changes import Chmod, Edit
from relevo.workspace.git.repository import PROGRAM, Repository
from relevo.workspace.git.survey import Survey, unusual_mode
from relevo.workspace.inventory import Files
from relevo.workspace.paths import real

Modes = tuple[tuple[bytes, int], ...]


def among(modes: Mapping[bytes, int], edits: Iterable[Edit]) -> Modes:
    """The modes that undoing the edits could need: those of the deleted files, and of their folders."""
    return tuple((path, modes[path]) for path in _with_folders(_deleted(edits)) if path in modes)


def to_be_deleted(repo: Repository, edits: Iterable[Edit]) -> Modes:
    """The same for edits that are yet to be written."""
    found = []
    for path in _with_folders(_deleted(edits)):
        with suppress(OSError):
            if (mode := unusual_mode(repo.file(path).lstat())) is not None:
                found.append((path, mode))
    return tuple(found)


def private_in(top: Path, patch: Iterable[Edit], known: Collection[bytes]) -> tuple[bytes, ...]:
    """The patch's new files that only their owner may read. Those `known` to be may have been checked out again."""

    def is_private(path: bytes) -> bool:
        with suppress(OSError):
            return not (top / os.fsdecode(path)).lstat().st_mode & 0o077
        return False

    return tuple(edit.path for edit in patch if edit.before is None and (edit.path in known or is_private(edit.path)))


def to_be_made(edits: Iterable[Edit], private: Collection[bytes]) -> Modes:
    made = ((edit.path, edit.after) for edit in edits if edit.after and edit.path in private)
    return tuple((path, 0o700 if version.startswith(PROGRAM) else 0o600) for path, version in made)


def changed(repo: Repository, before: Mapping[bytes, int], now: Survey, edits: Collection[Edit]) -> Iterator[Chmod]:
    """Those of a command's changes that begin or end with an unusual mode. What it made or deleted has none."""
    earlier = {edit.path: edit.before for edit in edits}
    made = set(_with_folders(path for path, version in earlier.items() if version is None))
    for path in sorted({path for path, _ in before.items() ^ now.modes.items()} - now.large):
        file = repo.file(path)
        if (path in made and path not in before) or not file.is_relative_to(repo.root):
            continue
        with suppress(OSError):
            mode = file.lstat().st_mode
            was_program = version.startswith(PROGRAM) if (version := earlier.get(path)) else mode & stat.S_IXUSR
            old = before.get(path, 0o755 if was_program or stat.S_ISDIR(mode) else 0o644)
            if old != stat.S_IMODE(mode) and not stat.S_ISLNK(mode):
                yield Chmod(path, old, stat.S_IMODE(mode))


def changed_among(before: Files, now: Files) -> Iterator[Chmod]:
    """The same for the files that no snapshot holds. One that was replaced is a swap."""
    for path, old in before.items():
        if (new := now.get(path)) and new.mode != old.mode and new.inode == old.inode:
            yield Chmod(path, stat.S_IMODE(old.mode), stat.S_IMODE(new.mode))


def make(repo: Repository, chmods: Iterable[Chmod], written: Collection[bytes]) -> list[Chmod]:
    """Those that were made. A mode that someone has changed since stays, unless Relevo has just `written` the file."""
    made = []
    for chmod in chmods:
        file = repo.file(chmod.path)
        with suppress(OSError):
            if real(file) == file and (chmod.path in written or stat.S_IMODE(file.stat().st_mode) == chmod.before):
                file.chmod(chmod.after)
                made.append(chmod)
    return made


@contextmanager
def restoring(repo: Repository, edits: Iterable[Edit], modes: Mapping[bytes, int]) -> Iterator[None]:
    """Surrounds the writing of the edits, and gives what they make again the mode that it had."""
    made = _with_folders(edit.path for edit in edits if edit.after)
    missing = [path for path in made if path in modes and not os.path.lexists(repo.file(path))]
    yield
    for path in reversed(missing):
        if real(file := repo.file(path)) == file and file.exists():
            file.chmod(modes[path])


def _deleted(edits: Iterable[Edit]) -> Iterator[bytes]:
    return (edit.path for edit in edits if edit.after is None)


def _with_folders(paths: Iterable[bytes]) -> list[bytes]:
    found = set()
    for path in paths:
        place = path
        while place and place not in found:
            found.add(place)
            place = place.rpartition(b"/")[0]
    return sorted(found)
