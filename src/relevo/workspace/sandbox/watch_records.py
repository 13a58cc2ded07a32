"""What a watch would put back, kept on disk so that another process can do it if this one is killed."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread

import msgspec

BEAT_SECONDS = 1
Content = tuple[int, bytes]  # a file's mode, and its bytes or, for a link, its target


class Record(msgspec.Struct, frozen=True):
    restored: list[bytes]
    contents: dict[bytes, Content]
    git: bytes  # the folder of which there is a spare beside the record


class Held:
    """A folder that is locked for as long as its process lives, and whose time says when that last was."""

    def __init__(self, keep_in: Path, root: Path | None, record: Record) -> None:
        """With no `root`, nobody will look for it."""
        (parent := _folder_of(keep_in, root) if root else keep_in).mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="watch-", dir=parent))
        self._handle, self._closed = os.open(self.folder, os.O_RDONLY), Event()
        fcntl.flock(self._handle, fcntl.LOCK_EX)
        if root:
            (draft := self.folder / "record.new").write_bytes(msgspec.msgpack.encode(record))
            draft.rename(self.folder / "record")
            Thread(target=self._beat, daemon=True).start()

    def _beat(self) -> None:
        with suppress(OSError):
            while not self._closed.wait(BEAT_SECONDS):
                os.utime(self.folder / "record")

    def close(self) -> None:
        self._closed.set()
        _remove(self.folder)
        os.close(self._handle)


def abandoned(keep_in: Path, root: Path) -> Iterator[tuple[Path, Record, float]]:
    """Each record's folder, the record, and a time by which its commands had ended. It goes once it is dealt with."""
    for file in list(_folder_of(keep_in, root).glob("*/record")):
        try:
            handle = os.open(file.parent, os.O_RDONLY)
        except FileNotFoundError:
            continue
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            data, last_beat = file.read_bytes(), file.stat().st_mtime
        except (BlockingIOError, FileNotFoundError):  # it is in use, or has just ended
            continue
        else:
            yield file.parent, msgspec.msgpack.decode(data, type=Record), last_beat + 3 * BEAT_SECONDS
            _remove(file.parent)
        finally:
            os.close(handle)


def _remove(folder: Path) -> None:
    (folder / "record").unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def _folder_of(keep_in: Path, root: Path) -> Path:
    return keep_in / "watches" / hashlib.sha256(bytes(root)).hexdigest()[:16]
