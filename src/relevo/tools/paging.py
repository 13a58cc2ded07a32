"""One numbered page of a text of any size, saying how to go on."""

from collections.abc import Iterable
from typing import NamedTuple

from relevo.domain.reading import Place
from relevo.domain.text import start

PAGE_LINES = 2000
PAGE_BYTES = 40_000


class Page(NamedTuple):
    text: str
    rest: Place | None = None  # where the text goes on


def page(pieces: Iterable[str], offset: int, limit: int, column: int) -> Page:
    text = _window(pieces, offset - 1, column - 1)
    if not text and offset == column == 1:
        return Page("[Empty.]")
    if not text:
        return Page(f"[Nothing there: the text ends before line {offset}, column {column}.]")
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n", limit := min(limit, PAGE_LINES))
    whole = "\n".join([f"{number}\t{line}" for number, line in enumerate(lines[:limit], offset)])
    fitted = start(whole, PAGE_BYTES)
    if len(fitted) < len(whole):
        if "\n" not in fitted:
            column += len(fitted) - len(f"{offset}\t")
            return Page(f"{fitted}\n[The line goes on: offset={offset}, column={column}.]", (offset, column))
        fitted = fitted.rpartition("\n")[0]
    if (count := fitted.count("\n") + 1) == len(lines):
        return Page(fitted)
    return Page(f"{fitted}\n[More follows: offset={offset + count}.]", (offset + count, 1))


def _window(pieces: Iterable[str], lines: int, columns: int) -> str:
    """More than a page of the text, from so many lines and then columns in."""
    text = ""
    for piece in pieces:
        if lines:
            if (ends := piece.count("\n")) < lines:
                lines -= ends
                continue
            piece, lines = piece.split("\n", lines)[-1], 0
        if columns:
            end = piece.find("\n", 0, columns)
            piece, columns = (piece[end:], 0) if end >= 0 else (piece[columns:], max(columns - len(piece), 0))
        text += piece[: 2 * PAGE_BYTES]
        if len(text) >= 2 * PAGE_BYTES:
            break
    return text
