"""Copies of, or hard links to, the files that no snapshot holds, so that a command cannot destroy them.

A run's spares go when it ends. Those that were needed are kept for as long as the run is.
"""

import errno
import hashlib
import os
import shutil
import stat
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from relevo.changes.folders import spares_in
from relevo.domain.changes import Edit, Ref, Stamp, Swap
from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import folders_of
from relevo.workspace.ignored import is_rebuilt
from relevo.workspace.inventory import Files, is_same, made_by_tools, stamp_of
from relevo.workspace.paths import real

MOST_COPIED_BYTES = 200_000_000  # before one command, of the files that could be linked
SMALL_BYTES = 100_000
LEAST_COST_BYTES = 20_000  # copying a smaller file takes about as long
_FULL = (errno.ENOSPC, errno.EDQUOT)


class Before(Struct, frozen=True):
    """What there was before a command, beside its tree."""

    files: Files = {}
    large: frozenset[bytes] = frozenset()
    own: frozenset[bytes] = frozenset()  # the outermost ignored paths that are the user's, and no build's
    modes: dict[bytes, int] = {}
    refs: tuple[Ref, ...] = ()
    staged: tuple[Edit, ...] = ()


class Spares:
    def __init__(self, repo: Repository, run: str) -> None:
        self._top, self._lists = bytes(repo.top).rstrip(b"/") + b"/", spares_in(repo.home, repo.root) / run
        # A link cannot leave its file system, and a folder mounted into a container is not on the home folder's.
        inside = repo.shared and repo.shared / "relevo" / run
        self._places = [(self._lists / "files", repo.home / "changes/kept" / run)]
        if inside and real(inside) == inside:
            self._places.append((inside / "spares", inside / "kept"))

    def hold(self, before: Before, in_use: Collection[str]) -> str:
        """Give each file a spare, and return the name by which `before` is read again."""
        data = msgspec.msgpack.encode(before)
        name = f"{hashlib.sha256(data).hexdigest()[:16]}.list"
        if not (self._lists / name).exists():
            self._lists.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._make_spares(before)
            for old in self._lists.glob("*.list"):
                if old.name not in in_use:
                    old.unlink()
            (draft := self._lists / "draft").write_bytes(data)
            draft.replace(self._lists / name)
        return name

    @property
    def has_open_links(self) -> bool:
        """Whether a file that is no tool's, and is not protected, has only a link."""
        return (self._lists / "open-links").exists()

    def copy_if_linked(self, is_tools: Callable[[bytes], bool], file: bytes) -> None:
        """A command is about to write into `file`, and so into a spare that is a link. Raises OSError with no room."""
        try:
            if (status := os.stat(file)).st_nlink == 1 or not stat.S_ISREG(status.st_mode):  # noqa: PTH116
                return
        except OSError:  # it is new
            return
        path = (file := os.path.realpath(file)).removeprefix(self._top)
        copied = self._lists / "copied" / _key(path)
        spare = None if is_tools(path) or copied.exists() else (stamp := stamp_of(file)) and self._find(path, stamp)
        if spare and os.path.samestat(spare.lstat(), status) and not _is_output(file):
            if status.st_size > shutil.disk_usage(spare).free // 2:
                raise OSError(errno.ENOSPC, "There is no room for a copy")
            _copy(file, spare)
            if status.st_size > SMALL_BYTES:
                copied.touch()

    def read(self, path: bytes, stamp: Stamp) -> bytes:
        """What the file held. Raises OSError if that is lost."""
        spare = self._find(path, stamp)
        if not (spare and stat.S_ISREG(stamp.mode) and is_same(stamp_of(bytes(spare)), stamp)):
            raise FileNotFoundError(errno.ENOENT, "It has no copy", os.fsdecode(path))
        return spare.read_bytes()

    def before(self, name: str) -> Before:
        return msgspec.msgpack.decode((self._lists / name).read_bytes(), type=Before) if self.has(name) else Before()

    def has(self, name: str) -> bool:
        """False for a command that began on another machine."""
        return (self._lists / name).is_file()

    def swaps(self, before: Before, now: Files) -> Iterator[Swap]:
        """What has been deleted, replaced or written over. That tools write over their own is no news."""
        is_tools = made_by_tools(before.files)
        for path, old in before.files.items():
            if now.get(path) == old:
                continue
            new = stamp_of(self._top + path)
            if is_same(old, new):
                continue
            spare = self._find(path, old)
            lost = not stat.S_ISDIR(old.mode) and not (spare and is_same(stamp_of(bytes(spare)), old))
            is_news = new is None or not lost or path in before.large
            if is_news or not (is_tools(path) or _is_output(self._top + path)):
                yield Swap(path, old, new, lost, sure=new is None or path in before.large)

    def keep(self, swaps: Iterable[Swap]) -> None:
        """Keep their spares for `undo`. One that was written over before it was deleted is still better than none."""
        names = {_name(swap.path, swap.before) for swap in swaps if swap.before and not (swap.lost and swap.after)}
        for spares, kept in self._places if names else ():
            for name in names & _names_in(spares):
                kept.mkdir(parents=True, exist_ok=True, mode=0o700)
                (spares / name).replace(kept / name)

    def can_put(self, path: bytes, stamp: Stamp | None) -> bool:
        return stamp is None or stat.S_ISDIR(stamp.mode) or self._find(path, stamp, kept=True) is not None

    def take_out(self, path: bytes, stamp: Stamp) -> None:
        """Move a file of the workspace among those that are kept."""
        file = self._top + path
        if stat.S_ISDIR(stamp.mode):
            with suppress(OSError):  # it holds something else too
                os.rmdir(file)  # noqa: PTH106
            return
        name, folders = _name(path, stamp), [kept for _, kept in self._places]
        if old := self._find(path, stamp, kept=True):
            old.unlink()
        if not _link(file, folders, name):
            _copy(file, folders[0] / name)
        os.unlink(file)  # noqa: PTH108

    def put_back(self, path: bytes, stamp: Stamp) -> None:
        file = Path(os.fsdecode(self._top + path))
        file.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISDIR(stamp.mode):
            file.mkdir(exist_ok=True)
            file.chmod(stat.S_IMODE(stamp.mode) | stat.S_IRWXU)
        elif kept := self._find(path, stamp, kept=True):
            shutil.move(kept, file)
            if stat.S_ISREG(mode := file.lstat().st_mode) and mode != stamp.mode:
                file.chmod(stat.S_IMODE(stamp.mode))

    def let_go(self) -> None:
        for folder in (*(spares for spares, _ in self._places), self._lists):
            _remove(folder)

    def discard(self) -> None:
        self.let_go()
        for _, kept in self._places:
            _remove(kept)

    def _make_spares(self, before: Before) -> None:
        """A link changes with its file. So while they fit, a file's first spare is a copy, and each of a small one."""
        folders, room, is_tools = [spares for spares, _ in self._places], MOST_COPIED_BYTES, made_by_tools(before.files)
        held = {name for folder in folders for name in _names_in(folder)}
        (copied := self._lists / "copied").mkdir(exist_ok=True)
        free = shutil.disk_usage(copied).free // 2  # for those that take no link
        files = ((path, stamp) for path, stamp in before.files.items() if not stat.S_ISDIR(stamp.mode))
        first, is_open = before.large | before.own, False
        for path, stamp in sorted(files, key=lambda file: (file[0] not in first, file[1].size)):
            if (name := _name(path, stamp)) in held:
                continue
            file, cost = self._top + path, max(stamp.size, LEAST_COST_BYTES)
            fits = cost <= room and (path in before.large or not is_tools(path))
            try:
                if fits and (cost <= SMALL_BYTES or not (copied / _key(path)).exists()):
                    _copy(file, folders[0] / name)
                    room -= cost
                    if cost > SMALL_BYTES:
                        (copied / _key(path)).touch()
                elif _link(file, folders, name):
                    is_open = is_open or not (is_tools(path) or _is_among(path, before.own) or _is_output(file))
                else:
                    if (free := free - stamp.size) < 0:
                        raise OSError(errno.ENOSPC, "There is no room for a copy", os.fsdecode(file))
                    _copy(file, folders[0] / name)
            except OSError as error:  # a file that has just gone, or that cannot be read, has no spare
                if not _link(file, folders, name) and error.errno in _FULL:
                    raise
        if is_open:
            (self._lists / "open-links").touch()

    def _find(self, path: bytes, stamp: Stamp, *, kept: bool = False) -> Path | None:
        name = _name(path, stamp)
        folders = (folder for place in self._places for folder in (place[1:] if kept else place))
        return next((folder / name for folder in folders if os.path.lexists(f"{folder}/{name}")), None)


def _is_output(file: bytes) -> bool:
    """By its own name or kind, as a log or an object file is."""
    folder, _, name = os.fsdecode(file).rpartition("/")
    return is_rebuilt(Path(folder), Path(name))


def _is_among(path: bytes, outermost: frozenset[bytes]) -> bool:
    return not outermost.isdisjoint((path, *folders_of(path)))


def _names_in(folder: Path) -> set[str]:
    return set(os.listdir(folder) if folder.exists() else ())  # noqa: PTH208


def _key(path: bytes) -> str:
    return hashlib.sha256(path).hexdigest()[:20]


def _name(path: bytes, stamp: Stamp) -> str:
    return f"{_key(path)}-{stamp.size}-{stamp.modified}"


def _link(file: bytes, folders: list[Path], name: str) -> bool:
    """Into the first of the folders that takes it."""
    for folder in folders:
        try:
            try:
                os.link(file, f"{folder}/{name}", follow_symlinks=False)
            except FileNotFoundError:
                folder.mkdir(parents=True, exist_ok=True, mode=0o700)
                os.link(file, f"{folder}/{name}", follow_symlinks=False)
        except OSError as error:
            if error.errno in _FULL:
                raise
        else:
            return True
    return False


def _copy(file: bytes, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    draft = copy.with_name(f"draft-{threading.get_native_id()}")
    draft.unlink(missing_ok=True)
    try:
        shutil.copy2(os.fsdecode(file), draft, follow_symlinks=False)
        draft.replace(copy)
    finally:
        draft.unlink(missing_ok=True)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()
