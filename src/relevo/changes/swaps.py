"""Exchanging whole files with the ones that were kept, for `undo` and `apply`."""

import stat
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from relevo.changes.spares import Spares
from relevo.domain.changes import Swap
from relevo.workspace.git.repository import Repository
from relevo.workspace.inventory import is_same, stamp_of
from relevo.workspace.paths import real


def joined(swaps: Iterable[Swap]) -> dict[bytes, list[Swap]]:
    """Each file's swaps in order, joined where nobody else changed it in between."""
    files: dict[bytes, list[Swap]] = {}
    for swap in swaps:
        steps = files.setdefault(swap.path, [])
        if steps and is_same(steps[-1].after, swap.before) and not steps[-1].lost:
            steps[-1] = replace(steps[-1], after=swap.after)
        else:
            steps.append(swap)
    return files


def backwards(swap: Swap) -> Swap:
    return replace(swap, before=swap.after, after=swap.before)


def is_folder(swap: Swap) -> bool:
    return all(stat.S_ISDIR(stamp.mode) for stamp in (swap.before, swap.after) if stamp)


def possible(
    repo: Repository, spares: Spares, wanted: Iterable[Swap], written: Collection[bytes] = ()
) -> tuple[list[Swap], set[bytes]]:
    """Those that can be made, and the files that someone has changed since. Relevo has just `written` some."""

    @cache
    def is_open(folder: Path) -> bool:
        """Whether it is a folder or can be made one, and not by way of a link."""
        return real(folder) == folder and (folder.is_dir() if folder.exists() else is_open(folder.parent))

    swaps, clashes = [], set()
    for swap in wanted:
        now = stamp_of(bytes(file := repo.file(swap.path)))
        if is_same(now, swap.after) or not spares.can_put(swap.path, swap.after):
            continue
        as_expected = is_same(now, swap.before) or (now and swap.before and swap.path in written)
        if as_expected and is_open(file.parent):
            swaps.append(swap)
        else:
            clashes.add(swap.path)
    return swaps, clashes


def make(repo: Repository, spares: Spares, swaps: Sequence[Swap]) -> None:
    in_order = sorted(swaps, key=lambda swap: swap.path)
    for swap in reversed(in_order):
        if swap.before:
            spares.take_out(swap.path, swap.before)
    for folder in sorted({repo.file(swap.path).parent for swap in swaps if swap.after is None}, reverse=True):
        with suppress(OSError):  # as git does, leave no folder empty
            for each in (folder, *folder.parents):
                if repo.root in each.parents:
                    each.rmdir()
    for swap in in_order:
        if swap.after:
            spares.put_back(swap.path, swap.after)
