"""Git knows only whether a file is executable. The rest of a mode is recorded beside the edits."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from relevo.domain.changes import Edit
from relevo.workspace.git.repository import Repository
from relevo.workspace.git.survey import unusual_mode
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
