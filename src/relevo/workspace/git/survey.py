"""The snapshots around a command. Most commands change nothing, and then git is not needed to tell."""

import os
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct

from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import ignored, small_snapshot

MOST_STAMPS = 200_000
FRESH_SECONDS = 60  # no ref holds the tree, so it is not relied on for long
_USUAL_MODES = (0o644, 0o755)
_Walked = list[tuple[bytes, os.stat_result]]


class Survey(Struct, frozen=True):
    """Paths are from the top of the repository."""

    tree: str
    ignored: tuple[bytes, ...]  # the outermost paths that are left out of the tree by name
    large: frozenset[bytes]  # the files that are left out for their size
    nested: tuple[
        bytes, ...
    ]  # the rest that it lacks: empty folders, each inner repository's .git, and what that ignores
    modes: dict[bytes, int]  # those that git would not bring back
    stamp: int | None
    taken: float


_latest: dict[Path, Survey] = {}


def survey(repo: Repository) -> Survey:
    last, now = _latest.pop(repo.folder, None), time.monotonic()
    if last is None or now - last.taken >= FRESH_SECONDS or not _is_unchanged(repo, last):
        left_out = ignored(repo)
        walked, stamp = _walk(repo, left_out)  # first, so that a write during the snapshot makes it stale
        tree, inside, large = small_snapshot(repo)
        inside.update(large)
        filled = {path.rpartition(b"/")[0] for path, _ in walked}
        nested = (
            path
            for path, status in walked
            if path not in inside
            and (
                path.endswith(b"/.git")
                or not stat.S_ISDIR(status.st_mode)
                or (path not in filled and _is_empty(repo.file(path)))
            )
        )
        modes = {path: mode for path, status in walked if (mode := unusual_mode(status)) is not None}
        last = Survey(tree, left_out, frozenset(large), tuple(nested), modes, stamp, now)
    for folder, each in list(_latest.items()):
        if now - each.taken > FRESH_SECONDS:
            _latest.pop(folder, None)
    _latest[repo.folder] = last
    return last


def unusual_mode(status: os.stat_result) -> int | None:
    mode = stat.S_IMODE(status.st_mode)
    return None if mode in _USUAL_MODES or stat.S_ISLNK(status.st_mode) else mode


def _is_empty(folder: Path) -> bool:
    with suppress(OSError):
        return not any(folder.iterdir())
    return False


def _is_unchanged(repo: Repository, last: Survey) -> bool:
    return last.stamp is not None and last.stamp == _walk(repo, last.ignored)[1]


def _walk(repo: Repository, left_out: Collection[bytes]) -> tuple[_Walked, int | None]:
    """What is not left out, and a hash that any write changes: None if one could go unseen, as in the same tick."""
    now = time.time_ns()
    skipped = {bytes(repo.home), bytes(repo.top / ".git"), *(bytes(repo.file(path)) for path in left_out)}
    found = list(islice(_entries(bytes(repo.top).rstrip(b"/") + b"/", skipped), MOST_STAMPS))
    stamps = frozenset(
        (path, 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns, status.st_size, status.st_mode)
        for path, status in found
    )
    newest = max((stamp[1] for stamp in stamps), default=0)
    tick = 20_000_000 if newest % 10**9 else 2 * 10**9  # some file systems count whole seconds
    return found, None if len(found) == MOST_STAMPS or now - newest < tick else hash(stamps)


def _entries(top: bytes, skipped: Collection[bytes]) -> Iterator[tuple[bytes, os.stat_result]]:
    folders = [top]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.path in skipped:
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:  # it has just gone
                    continue
                yield entry.path[len(top) :], status
                if stat.S_ISDIR(status.st_mode) and entry.name != b".git":
                    folders.append(entry.path)
