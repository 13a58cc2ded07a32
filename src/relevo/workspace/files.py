"""Reading and replacing a workspace's text files, leaving every other byte as it was."""

import codecs
import hashlib
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from relevo.domain.errors import ToolError

MAX_WHOLE_BYTES = 16_000_000  # a larger file is read as a stream, and is neither edited nor searched
STREAM_SECONDS = 20
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"


def inside(root: Path, path: str) -> Path:
    """`path` with its symlinks resolved. It must lie in `root`, which is itself resolved."""
    given = os.path.join(root, path)  # noqa: PTH118 (pathlib would double the time of a small read)
    if "\\x" in path and not os.path.lexists(given):  # a name that is not UTF-8, as `shown` spells it
        given = os.fsdecode(re.sub(rb"\\x([89a-f][0-9a-f])", lambda m: bytes([int(m[1], 16)]), os.fsencode(given)))
    real = os.path.realpath(given)
    if not (real + os.sep).startswith(str(root).rstrip(os.sep) + os.sep):
        raise ToolError(f"{path} is outside the workspace. Give a path relative to the workspace.")
    return Path(real)


def relative(root: Path, file: Path) -> str:
    return shown(os.fsencode(str(file)[len(str(root)) :].lstrip(os.sep))) or "."


def shown(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def open_regular(file: Path) -> tuple[BinaryIO, os.stat_result]:
    """Open a file to read. A FIFO or a device would block or never end, so it is refused."""
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder: use list_files" if stat.S_ISDIR(status.st_mode) else "a FIFO, socket or device, not a file"
        raise OSError(0, f"It is {kind}")
    return os.fdopen(os.open(file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb", buffering=0), status


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class Content(Struct, frozen=True):
    """A whole file as text that encodes back to the same bytes."""

    text: str = ""
    encoding: str = "utf-8"
    bom: str = ""
    digest: str | None = None  # None for a file that does not exist yet

    @classmethod
    def of(cls, data: bytes) -> "Content":
        encoding = _encoding(data)
        try:
            text = data.decode(encoding, _lossless(encoding))
        except UnicodeDecodeError:
            raise OSError(0, "It is UTF-16 that ends in the middle of a character") from None
        return cls(text.removeprefix(_BOM), encoding, _BOM if text.startswith(_BOM) else "", digest(data))

    @property
    def readable(self) -> str:
        """The text, with bytes that are not UTF-8 spelled as `\\xNN`."""
        if self.text.isascii():
            return self.text
        return self.text.encode(self.encoding, _lossless(self.encoding)).decode(self.encoding, "backslashreplace")

    def count(self, old: str) -> int:
        return self.text.replace("\r\n", "\n").count(old.replace("\r\n", "\n"))

    def edited(self, old: str, new: str, *, everywhere: bool = False) -> bytes:
        """The file with `old` replaced. LF in either stands for the line end in use at that place."""
        flat, old = self.text.replace("\r\n", "\n"), old.replace("\r\n", "\n")
        start = flat.find(old)
        if not everywhere and (again := flat.find(old, start + 1)) >= 0:
            first, second = (flat.count("\n", 0, place) + 1 for place in (start, again))
            raise ToolError(
                f"`old` matches more than once (lines {first} and {second}). Include more text around it, or set `all`."
            )
        if not new.isascii() and self.readable != self.text:
            raise ToolError("The file is not UTF-8, so `new` must be ASCII. Use a command that knows its encoding.")
        either_end = r"\r?\n".join(map(re.escape, old.split("\n")))
        return self.encoded(re.sub(either_end, lambda found: self._with_line_ends(new, found.start()), self.text))

    def rewritten(self, text: str) -> bytes:
        """`text` with this file's encoding, BOM and line ends."""
        if self.readable != self.text:
            raise ToolError("The file is not UTF-8, and writing it whole would re-encode it. Use edit_file.")
        return self.encoded(self._with_line_ends(text.removeprefix(self.bom), 0))

    def _with_line_ends(self, text: str, place: int) -> str:
        if "\n" not in text or ((end := self.text.find("\n", place)) < 0 and (end := self.text.rfind("\n")) < 0):
            return text
        return text.replace("\r\n", "\n").replace("\n", "\r\n") if self.text[end - 1 : end] == "\r" else text

    def encoded(self, text: str) -> bytes:
        return (self.bom + text).encode(self.encoding, _lossless(self.encoding))


def load(file: Path) -> Content:
    """A file to change, which need not exist."""
    try:
        source, status = open_regular(file)
    except FileNotFoundError:
        return Content()
    with source:
        if status.st_size > MAX_WHOLE_BYTES:
            raise OSError(0, f"It is over {MAX_WHOLE_BYTES // 10**6} MB: change it with a command")
        return Content.of(source.read())


def stream(source: BinaryIO) -> Iterator[str]:
    """The text of a file too large to hold, in pieces that end between words, so that none splits a secret."""
    deadline = time.monotonic() + STREAM_SECONDS
    data = source.read(1 << 20)
    decoder = codecs.getincrementaldecoder(_encoding(data))("replace")
    text = decoder.decode(data).removeprefix(_BOM)
    while data := source.read(1 << 20):
        if time.monotonic() > deadline:
            raise OSError(0, f"That place was not reached in {STREAM_SECONDS} s: use a command such as tail")
        cut = next(filter(None, (text.rfind(gap, -10_000) + 1 for gap in '\n" ')), len(text))
        yield text[:cut]
        text = text[cut:] + decoder.decode(data)
    yield text


def replace(file: Path, data: bytes) -> None:
    """Write all of `data` or none of it, keeping the file's mode and owner."""
    file.parent.mkdir(parents=True, exist_ok=True)
    status = file.stat() if file.exists() else None
    if status and not status.st_mode & 0o222:
        raise OSError(0, "It is marked read-only")
    draft = file.with_name(f".relevo-{os.urandom(6).hex()}.tmp")
    try:
        with draft.open("xb") as target:
            if status:
                inherit(target, status, stat.S_IMODE(status.st_mode))
            write_through(target, data)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def inherit(draft: BinaryIO, original: os.stat_result, mode: int) -> None:
    """Give a draft this mode and, where that is allowed, the owner of the file that it will replace."""
    with suppress(PermissionError):
        os.fchown(draft.fileno(), original.st_uid, original.st_gid)
    os.fchmod(draft.fileno(), mode)


def write_through(draft: BinaryIO, data: bytes) -> None:
    draft.write(data)
    draft.flush()
    os.fsync(draft.fileno())


def utf16_of(start: bytes) -> str | None:
    """The kind of UTF-16 that a file starts in: by its byte order mark, or by plain letters with zeros between."""
    if re.match(rb"(?:[\t-~]\0){8}", start):
        return "utf-16-le"
    return "utf-16-be" if re.match(rb"(?:\0[\t-~]){8}", start) else _UTF16.get(start[:2])


def _encoding(start: bytes) -> str:
    encoding = _UTF16.get(start[:2], "utf-8")
    if b"\0" in start[:8000] and "\0" in start[:8000].decode(encoding, "ignore"):
        raise OSError(0, "It is binary, or UTF-16 with no byte order mark: use a command that knows its format")
    return encoding


def _lossless(encoding: str) -> str:
    return "surrogateescape" if encoding == "utf-8" else "surrogatepass"
