"""Markdown from a model, whole or as it streams."""

from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderableType
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement, TableElement
from rich.syntax import Syntax
from rich.table import Table

from relevo.cli.output.printing import harmless
from relevo.cli.terminal.paint import WIDEST, paint

# Each rule that is off would hide some of the text.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PARSER.disable(["entity", "image", "reference"])


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        self.text.justify = "left"
        yield self.text


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True, padding=(0, 0, 0, 2))


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Table]:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"  # rich would cut a long path short
                yield table


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, source: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(harmless(source))
        for child in (child for token in self.parsed for child in token.children or ()):
            if child.type == "softbreak":  # a model means the line breaks that it writes
                child.type = "hardbreak"
            elif child.markup == "__":  # more often `__init__.py` than bold
                child.type, child.tag, child.nesting, child.content = "text", "", 0, "__"


def markdown(source: str, width: int) -> list[str]:
    painted = "\n".join(paint(_Markdown(source), min(width, WIDEST))).strip("\n")
    return painted.split("\n") if painted else []


def split_finished(source: str) -> tuple[str, str]:
    """The blocks that no later text can change, and the rest."""
    lines = source.split("\n")
    tokens = _PARSER.parse("\n".join(lines[:-1]).replace("\r", " "))
    last = max((token.map[0] for token in tokens if token.level == 0 and token.map), default=0)
    return "\n".join(lines[:last]), "\n".join(lines[last:])


def tail(source: str, width: int, height: int) -> list[str]:
    """The end of an unfinished block, at a cost that does not grow with it."""
    lines = source.split("\n")
    opening = lines[:1] if source.startswith(("```", "~~~")) else lines[:2] if source.startswith("|") else []
    recent = "\n".join(lines[len(opening) :][-height:])[-width * height :]
    return markdown("\n".join([*opening, recent]), width)[-height:] if height > 0 else []
