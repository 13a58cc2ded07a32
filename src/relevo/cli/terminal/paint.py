"""Rendering to lines of ANSI. All text is made harmless last of all, so no decoding on the way can undo that."""

import io
import os

from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.text import Text
from rich.theme import Theme

from relevo.cli.output.printing import harmless

WIDEST = 120  # longer lines are hard to read
_HEADINGS = {f"markdown.h{level}": "bold" for level in range(2, 7)}
_THEME = Theme({**_HEADINGS, "markdown.code": "cyan", "markdown.block_quote": "italic", "markdown.link_url": "blue"})
_CONSOLE = Console(file=io.StringIO(), theme=_THEME, markup=False, emoji=False, highlight=False)


def paint(renderable: RenderableType, width: int) -> list[str]:
    lines = _CONSOLE.render_lines(renderable, _CONSOLE.options.update_width(max(width, 8)), pad=False)
    return ["".join(map(_ansi, _trimmed(line))) for line in lines]


def text(words: str, style: str = "") -> Text:
    return Text(harmless(words), style)


def styled(words: str, style: str) -> str:
    """Left for the terminal to wrap, so that every space is kept and a command can be copied."""
    return _ansi(Segment(words, _CONSOLE.get_style(style or "none")))


def _ansi(segment: Segment) -> str:
    words = harmless(segment.text)
    if segment.style is None:
        return words
    style = segment.style.without_color if os.environ.get("NO_COLOR") else segment.style
    return style.update_link(None).render(words, color_system=ColorSystem.STANDARD)


def _trimmed(line: list[Segment]) -> list[Segment]:
    while line and not line[-1].text.strip():
        line.pop()
    return [*line[:-1], Segment(line[-1].text.rstrip(), line[-1].style)] if line else []
