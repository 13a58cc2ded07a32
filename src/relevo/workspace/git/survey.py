"""The snapshots around a command. Most commands change nothing, and then git is not needed to tell."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct

from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import ignored, snapshot_and_large

MOST_STAMPS = 200_000
FRESH_SECONDS = 60  # no ref holds the tree, so it is not relied on for long


class Survey(Struct, frozen=True):
    tree: str
    unseen: tuple[bytes, ...]  # what exists, but is left out of the tree
    skipped: frozenset[bytes]
    stamp: int | None
    taken: float


_latest: dict[Path, Survey] = {}


def survey(repo: Repository) -> Survey:
    last, now = _latest.pop(repo.folder, None), time.monotonic()
    if last is None or now - last.taken >= FRESH_SECONDS or not _is_unchanged(repo, last):
        left_out = ignored(repo)
        skipped = frozenset([bytes(repo.home), *(bytes(repo.file(path)) for path in left_out)])
        stamp = _stamp(repo, skipped)  # first, so that a write during the snapshot makes it stale
        tree, large = snapshot_and_large(repo)
        last = Survey(tree, (*left_out, *large), skipped, stamp, now)
    for folder, each in list(_latest.items()):
        if now - each.taken > FRESH_SECONDS:
            _latest.pop(folder, None)
    _latest[repo.folder] = last
    return last


def _is_unchanged(repo: Repository, last: Survey) -> bool:
    return last.stamp is not None and last.stamp == _stamp(repo, last.skipped)


def _stamp(repo: Repository, skipped: Collection[bytes]) -> int | None:
    """A hash that any write changes. None if a write could go unseen, as in the same tick."""
    now = time.time_ns()
    found = list(islice(_files(bytes(repo.top), skipped), MOST_STAMPS))
    newest = max((changed for _, changed, _ in found), default=0)
    tick = 20_000_000 if newest % 10**9 else 2 * 10**9  # some file systems count whole seconds
    return None if len(found) == MOST_STAMPS or now - newest < tick else hash(frozenset(found))


def _files(top: bytes, skipped: Collection[bytes]) -> Iterator[tuple[bytes, int, int]]:
    folders = [top]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.name == b".git" or entry.path in skipped:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    status = entry.stat(follow_symlinks=False)
                    yield entry.path, status.st_ctime_ns, status.st_size
