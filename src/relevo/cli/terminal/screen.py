"""The foot of the terminal: a live area over an input line. What is finished is printed above them, and scrolls."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import NamedTuple

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.history import History
from prompt_toolkit.input import Input, create_input, create_pipe_input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, ConditionalContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.output.vt100 import Vt100_Output

from relevo.cli.terminal.paint import WIDEST, paint, styled, text
from relevo.domain.results import Question
from relevo.domain.text import clean

Painter = Callable[[int, int], list[str]]  # from a width and a height to lines


class Typed(NamedTuple):
    text: str
    answers: Question | None  # the question that was on the screen


class Screen:
    def __init__(self, source: Input, reads: bool, history: History | None) -> None:
        self.reads = reads
        self.typed: asyncio.Queue[Typed | None] = asyncio.Queue()  # None when the person has left
        self.live: Painter | None = None
        self.question: Question | None = None
        self.hint = ""
        self.on_interrupt: Callable[[], None] = lambda: None
        self.buffer = Buffer(history=history, multiline=True)
        self._blank = True  # whether the last line printed was
        self._output = Vt100_Output.from_pty(sys.stderr)
        self._output.enable_cpr = False  # nothing here needs to know its row, and not every terminal tells
        hint = ConditionalProcessor(AfterInput(self._hint), Condition(lambda: not self.buffer.text))
        entry = Window(
            BufferControl(self.buffer, [hint]), wrap_lines=True, dont_extend_height=True, get_line_prefix=self._prefix
        )
        area = Window(FormattedTextControl(self._area), dont_extend_height=True)
        parts = [ConditionalContainer(area, Condition(lambda: self.live is not None)), *([entry] if reads else [])]
        self._app: Application[None] = Application(
            Layout(HSplit(parts)), key_bindings=self._keys(), erase_when_done=True, input=source, output=self._output
        )

    @property
    def width(self) -> int:
        return self._output.get_size().columns

    def print(self, lines: list[str]) -> None:
        """Takes lines from `paint` or `styled`."""
        if lines:
            self._blank = not lines[-1]
            self._app.renderer.erase()
            self._output.write_raw("".join(f"{each}\n" for each in lines))
            self._output.flush()
            self.refresh()

    def say(self, words: str, style: str = "") -> None:
        self.print([styled(each, style) for each in words.split("\n")])

    def explain(self, words: str, style: str = "") -> None:
        """Like `say`, wrapped at spaces."""
        self.print(paint(text(words, style), min(self.width, WIDEST)))

    def gap(self) -> None:
        if not self._blank:
            self.print([""])

    def refresh(self) -> None:
        self._app.invalidate()

    async def run(self, started: asyncio.Event) -> None:
        try:
            with suppress(EOFError, OSError):  # the terminal has gone
                await self._app.run_async(pre_run=started.set, set_exception_handler=False, handle_sigint=False)
        finally:
            started.set()
            self.typed.put_nowait(None)

    def close(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()

    def _area(self) -> ANSI:
        rows, columns = self._output.get_size()
        entry = sum(1 + (len(each) + 2) // columns for each in self.buffer.document.lines)
        height = max(1, rows - min(entry, rows // 2) - 1)
        lines = self.live(columns, height) if self.live else []
        return ANSI("\n".join((lines if self._blank else ["", *lines])[-height:]))

    def _prefix(self, number: int, wraps: int) -> StyleAndTextTuples:
        mark = ("bold ansiyellow", "? ") if self.question else ("bold ansicyan", "❯ ")  # noqa: RUF001
        return [("", "  ") if number or wraps else mark]

    def _hint(self) -> StyleAndTextTuples:
        return [("ansibrightblack", self.hint)]

    def _keys(self) -> KeyBindings:
        keys, buffer = KeyBindings(), self.buffer

        @keys.add("enter")
        def send(event: KeyPressEvent) -> None:
            if buffer.document.text_before_cursor.endswith("\\"):
                buffer.delete_before_cursor()
                buffer.insert_text("\n")
            elif words := clean(buffer.text).strip():
                self.typed.put_nowait(Typed(words, self.question))
                buffer.reset(append_to_history=self.question is None)  # an answer may well be a password

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            buffer.insert_text("\n")

        @keys.add("c-c")
        def interrupt(event: KeyPressEvent) -> None:
            self.on_interrupt()

        @keys.add("c-d", filter=Condition(lambda: not buffer.text and self.live is None))
        def leave(event: KeyPressEvent) -> None:
            self.typed.put_nowait(None)

        @keys.add("c-z")
        def suspend(event: KeyPressEvent) -> None:
            event.app.suspend_to_background()

        return keys


@asynccontextmanager
async def open_screen(*, reads: bool, history: History | None = None) -> AsyncIterator[Screen]:
    """Draws on stderr. Unless it `reads`, the keyboard is left alone."""
    with ExitStack() as stack:
        screen = Screen(create_input() if reads else stack.enter_context(create_pipe_input()), reads, history)
        drawing = asyncio.create_task(screen.run(started := asyncio.Event()))
        await started.wait()
        try:
            yield screen
        finally:
            screen.close()
            await drawing
