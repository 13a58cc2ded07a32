"""A private copy of a folder. Bringing it up to date, or ridding it of what was written, costs only what differs."""

import ctypes
import fcntl
import marshal
import os
import shutil
import stat
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

_FICLONE = 0x40049409
_BLOCK_BYTES = 1 << 16
_STALE = 0  # the stamp of what must be copied again

# For each folder, written "" or "a/b/", its entries' stamps. A write changes a file's; a folder's is minus its mode.
Listing = dict[str, dict[str, int]]


class Survey(NamedTuple):
    folders: Listing
    sizes: dict[str, int]  # of the files directly in each folder
    too_new: list[tuple[str, str]]  # a second write in the same tick of the clock would leave the same stamp
    links: list[str]

    def size_of(self, top: Path, path: str) -> int:
        if f"{path}/" in self.sizes:
            return sum(size for folder, size in self.sizes.items() if folder.startswith(f"{path}/"))
        with suppress(OSError):
            return (top / path).lstat().st_size
        return 0

    def leave_out(self, path: str, *, keep_folder: bool = False) -> None:
        for folder in [folder for folder in self.folders if folder.startswith(f"{path}/")]:
            del self.folders[folder]
        folder, name = _split(path)
        if keep_folder:
            self.folders[f"{path}/"] = {}
        else:
            self.folders.get(folder, {}).pop(name, None)


class Written(NamedTuple):
    """What was done to a copy. A new or removed folder stands for all in it."""

    made: list[str]  # new or changed
    removed: list[str]


@dataclass
class _Look:
    """One walk of a source, which the copies that are made at the same time share."""

    began: float  # by time.monotonic
    tick: int  # the same, by the file system's clock
    found: Survey
    changed: dict[str, int]  # when a file directly in each folder last did, if only by gaining a hard link


_looks = WeakValueDictionary[Path, _Look]()  # the last of each source, while a copy from it is in use
_walking = threading.Lock()  # threads that walk at once spend more time in passing the GIL than in walking


class Mirror:
    """`top` is the copy, and `folder` holds the record of it."""

    def __init__(self, source: Path, top: Path, folder: Path) -> None:
        self.source, self.top, self._record, self._clock = source, top, folder / "copied", folder / "clock"
        self._theirs: Listing = {}  # the source, as it was copied
        self._ours: Listing = {}
        self._surveyed = 0
        self._is_whole = False  # whether those three are as the record has them
        self._clones = True
        self._look: _Look | None = None

    def load(self) -> bool:
        """False if there is no record."""
        if self._is_whole:
            return True
        try:
            self._theirs, self._ours, self._surveyed = marshal.loads(self._record.read_bytes())
        except (OSError, ValueError, EOFError):
            return False
        self._is_whole = True
        return True

    def survey(self, skipped: Iterable[str], only: Mapping[str, str], since: float | None = None) -> Survey:
        """The source as it is now, or was at a moment after `since`. Of each top folder in `only`, just that entry."""
        since = time.monotonic() if since is None else since
        with _walking:
            look = _looks.get(self.source)
            if look is None or look.began < since or look.tick < self._surveyed:
                look = _looks[self.source] = self._walk(skipped, only)
        self._look, last, self._surveyed = look, self._surveyed, look.tick
        for folder, changed in look.changed.items():
            if changed >= last and (was := self._theirs.get(folder)):
                for name, status in _statuses(f"{self.source}/{folder}"):
                    looks_alike = status.st_ctime_ns >= last and 0 < was.get(name, 0) == look.found.folders[folder].get(
                        name
                    )
                    if looks_alike and not _is_equal(
                        f"{self.source}/{folder}{name}", f"{self.top}/{folder}{name}", status
                    ):
                        was[name] = _STALE
        return look.found._replace(folders={folder: dict(stamps) for folder, stamps in look.found.folders.items()})

    def _walk(self, skipped: Iterable[str], only: Mapping[str, str]) -> _Look:
        found = Survey({}, {}, [], [])
        look = _Look(time.monotonic(), tick := self._now(), found, {})
        left_out: dict[str, set[str]] = {}
        needless = (name for name in only if not (self.source / name / only[name]).is_dir())
        for folder, name in map(_split, (*skipped, *needless)):
            left_out.setdefault(folder, set()).add(name)
        waiting = [""]
        while waiting:
            folder = waiting.pop()
            stamps, size, newest, unwanted, kept = {}, 0, 0, left_out.get(folder, ()), only.get(folder[:-1])
            for name, status in _statuses(f"{self.source}/{folder}"):
                if name in unwanted or (kept and name != kept):
                    continue
                if not stat.S_ISREG(mode := status.st_mode):
                    if stat.S_ISDIR(mode):
                        stamps[name] = -mode
                        waiting.append(f"{folder}{name}/")
                        continue
                    found.links.append(folder + name)
                # Not the time of change, which undo's hard links also set. Where that has moved, contents are compared.
                stamps[name] = abs(hash((status.st_mtime_ns, status.st_ino, status.st_size, mode)))
                size += status.st_size
                if (changed := status.st_ctime_ns) > newest:
                    newest = changed
                if changed >= tick:
                    found.too_new.append((folder, name))
            found.folders[folder], found.sizes[folder], look.changed[folder] = stamps, size, newest
        return look

    def can_clone(self) -> bool:
        """Whether a copy of the source's files takes no space."""
        sample = next((each for each in self.source.iterdir() if each.is_file() and not each.is_symlink()), None)
        trial = self._clock.with_name("trial")
        try:
            return sample is not None and _clone(str(sample), str(trial))
        finally:
            trial.unlink(missing_ok=True)

    def update(self, found: Survey) -> Written:
        """Make the copy, which nothing has written since `reset`, hold what was found. Returns what that took."""
        self.top.mkdir(parents=True, exist_ok=True)
        self._record.unlink(missing_ok=True)
        self._is_whole = False
        done = Written([], [])
        changed = [folder for folder, stamps in found.folders.items() if stamps != self._theirs.get(folder)]
        for folder in changed:  # outer ones come first
            self._update_folder(folder, found.folders[folder], done)
        for folder in changed:
            with suppress(OSError):
                status = (self.source / folder).stat()
                os.utime(self.top / folder, ns=(status.st_atime_ns, status.st_mtime_ns))
        for folder, name in found.too_new:
            if name in found.folders.get(folder, ()):
                found.folders[folder][name] = _STALE
        self._theirs, self._ours = found.folders, {folder: self._ours[folder] for folder in found.folders}
        self._save()
        self.next_tick()  # so that the next write to any of them shows
        return done

    def next_tick(self) -> int:
        last = self._now()
        while (now := self._now()) == last:
            time.sleep(0.001)
        return now

    def written(self) -> Written:
        with _walking:
            return self._written()

    def _written(self) -> Written:
        made, removed, waiting = [], [], [""]
        while waiting:
            folder = waiting.pop()
            was, path = self._ours.get(folder, {}), f"{self.top}/{folder}"
            if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                with suppress(OSError):
                    Path(path).chmod(stat.S_IRWXU)
            now = {
                name: -status.st_mode if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns + status.st_ino
                for name, status in _statuses(path)
            }
            kept = {name for name, stamp in now.items() if stamp < 0 and was.get(name, 0) < 0}
            waiting += [f"{folder}{name}/" for name in kept]
            if now != was:
                made += [folder + name for name, stamp in now.items() if stamp != was.get(name) and name not in kept]
                removed += [folder + name for name in was.keys() - now.keys()]
                for name in kept:
                    if now[name] != was[name]:
                        Path(path, name).chmod(stat.S_IMODE(-was[name]))
        return Written(made, removed)

    def reset(self, written: Written) -> None:
        """Take out what was written, and note what the next `update` must copy again."""
        for path in (*written.made, *written.removed):
            remove(self.top / path)
            if os.path.lexists(self.top / path):
                raise OSError(0, "It could not be removed", str(self.top / path))
            folder, name = _split(path)
            self._forget(folder, name)
            self._theirs[folder][""] = _STALE  # the folder's own time has changed
        self._save()

    def _update_folder(self, folder: str, wanted: dict[str, int], done: Written) -> None:
        was, ours = self._theirs.setdefault(folder, {}), self._ours.setdefault(folder, {})
        for name in [name for name, stamp in ours.items() if wanted.get(name) != was.get(name)]:
            if not (ours[name] < 0 and wanted.get(name, 0) < 0):
                remove(self.top / folder / name)
                self._forget(folder, name)
                done.removed.append(folder + name)
        for name, stamp in wanted.items():
            if stamp == was.get(name):
                continue
            source, copy = f"{self.source}/{folder}{name}", f"{self.top}/{folder}{name}"
            if stamp < 0:
                Path(copy).mkdir(exist_ok=True)
                Path(copy).chmod(stat.S_IMODE(-stamp) | stat.S_IRWXU)
                ours[name] = -os.lstat(copy).st_mode
            elif self._copy(source, copy):
                status = os.lstat(copy)
                ours[name] = status.st_ctime_ns + status.st_ino
                done.made.append(folder + name)

    def _copy(self, source: str, copy: str) -> bool:
        """False for what has gone, cannot be read, or is a socket or the like."""
        try:
            status = os.lstat(source)
            if stat.S_ISLNK(status.st_mode):
                os.symlink(os.readlink(source), copy)  # noqa: PTH115, PTH211 (Path would tidy it)
            elif not stat.S_ISREG(status.st_mode):
                return False
            else:
                self._clones = self._clones and _clone(source, copy)
                if not self._clones:
                    shutil.copyfile(source, copy)
                os.chmod(copy, stat.S_IMODE(status.st_mode))  # noqa: PTH101
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError):
            remove(Path(copy))
            return False
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
        return True

    def _forget(self, folder: str, name: str) -> None:
        self._theirs[folder].pop(name, None)
        if self._ours[folder].pop(name, 0) < 0:
            for inner in [each for each in self._ours if each.startswith(f"{folder}{name}/")]:
                del self._ours[inner], self._theirs[inner]

    def _save(self) -> None:
        record = self._theirs, self._ours, self._surveyed
        self._record.write_bytes(marshal.dumps(record, 2))  # later versions take time to look for repeats
        self._is_whole = True

    def _now(self) -> int:
        """By the file system's clock, which is coarser than ours."""
        self._clock.touch()
        return self._clock.stat().st_ctime_ns


def _statuses(folder: str) -> list[tuple[str, os.stat_result]]:
    try:
        handle = os.open(folder.rstrip("/"), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return []
    found = []
    try:
        for name in os.listdir(handle):  # noqa: PTH208
            try:  # noqa: SIM105 (suppress would slow the walk by a third)
                found.append((name, os.lstat(name, dir_fd=handle)))
            except OSError:
                pass
    finally:
        os.close(handle)
    return found


def _is_equal(source: str, copy: str, status: os.stat_result) -> bool:
    with suppress(OSError):
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(source) == os.readlink(copy)  # noqa: PTH115
        if stat.S_ISREG(status.st_mode):
            with open(source, "rb", buffering=0) as one, open(copy, "rb", buffering=0) as other:  # noqa: PTH123
                while (block := one.read(_BLOCK_BYTES)) == other.read(_BLOCK_BYTES):
                    if not block:
                        return True
    return False


def _split(path: str) -> tuple[str, str]:
    folder, slash, name = path.rpartition("/")
    return folder + slash, name


def _clone(source: str, copy: str) -> bool:
    if sys.platform == "darwin":
        return bool(ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(copy), 0) == 0)
    with suppress(OSError), Path(source).open("rb") as original, Path(copy).open("wb") as clone:
        fcntl.ioctl(clone, _FICLONE, original.fileno())
        return True
    return False


def remove(path: Path) -> None:
    """A file, a link or a folder, if it is there."""
    if path.is_symlink() or not path.is_dir():
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        return
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.chmod(stat.S_IRWXU)
    for parent, names, _ in os.walk(path):  # what is left is read-only, as some toolchains make it
        for inner in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not inner.is_symlink():
                    inner.chmod(stat.S_IRWXU)
    shutil.rmtree(path, ignore_errors=True)
