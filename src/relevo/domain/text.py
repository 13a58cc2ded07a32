"""Making any text safe to store and send, and fitting it to a size."""

import re

BYTES_PER_TOKEN = 4  # for sizing text only: the budget never relies on it
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def clean(text: str) -> str:
    """Replace what no store or provider takes: NUL, and half a surrogate pair."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\N{SYMBOL FOR NULL}")


def uncoloured(text: str) -> str:
    """`text` without a terminal's codes for colours and the cursor."""
    return _COLOURS.sub("", text)


def start(text: str, size: int) -> str:
    """The first `size` bytes of `text`, in whole characters."""
    return text[:size].encode()[:size].decode(errors="ignore")


def ends(text: str, head: int, tail: int) -> str:
    """The first `head` and last `tail` bytes of `text`, saying how much lies between."""
    data = text.encode()
    if (hidden := len(data) - head - tail) <= 0:
        return text
    first, last = data[:head].decode(errors="ignore"), data[len(data) - tail :].decode(errors="ignore")
    return f"{first}\n[… {hidden:,} bytes left out …]\n{last}"


def line(text: str, width: int = 200) -> str:
    """`text` on one line of at most `width` characters."""
    flat = " ".join(text[: width * 8].split())
    return flat if len(flat) <= width else flat[: width - 1] + "…"
