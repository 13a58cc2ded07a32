"""One run on the screen, for `relevo run` and the chat alike."""

import asyncio
from collections.abc import Callable, Sequence

from relevo.api import Relevo
from relevo.cli.output import closing_lines, questions, wording
from relevo.cli.output.board import Board
from relevo.cli.output.follow import PAUSING, Follower, signals
from relevo.cli.output.stream import Stream
from relevo.cli.terminal.answer import Answer
from relevo.cli.terminal.asking import Asking
from relevo.cli.terminal.paint import paint, styled, text
from relevo.cli.terminal.screen import Screen, open_screen
from relevo.cli.terminal.tree import tree
from relevo.domain.plan import ROOT
from relevo.domain.results import Event, Result
from relevo.domain.text import line

FRAME_SECONDS = 0.1
TALLEST_TREE = 16
_ENDINGS = {"complete": "green", "partial": "yellow", "waiting": "yellow", "paused": "yellow", "queued": "yellow"}
# What the root did stays on the screen.
_LOGGED = ("tool", "checking", "model-retry", "model-changed", "retry", "server-left-out", "file-skipped")
_SHOWN_OTHERWISE = ("delegate", "ask_human")


class LiveRun:
    def __init__(
        self,
        relevo: Relevo,
        screen: Screen,
        stream: Stream,
        board: Board,
        *,
        works: bool = True,
        is_command: Callable[[str], bool] = lambda words: False,
    ) -> None:
        self.follower = Follower(board, works=works, asks=screen.reads)
        self.unheard: list[str] = []
        self._screen, self._stream, self._board, self._works = screen, stream, board, works
        self._answer, self._asking = Answer(screen, stream), Asking(relevo, screen, board, is_command)
        self._printed: set[str] = set()  # tasks whose last state has scrolled up

    async def follow(self) -> Result:
        screen = self._screen
        for words in self._board.flows:
            screen.say(words, "dim")
        screen.gap()
        screen.live, screen.on_interrupt = self._draw, self.follower.interrupt
        following = asyncio.create_task(self.follower.follow(self._see))
        try:
            while not following.done():
                self._advance()
                await self._hear()
                await asyncio.wait([following], timeout=FRAME_SECONDS)
            result = following.result()
            self._print_tasks()
            self._answer.finish(result.answer, is_prose=self._board.uses_models)
            await self._hear()
            self.unheard = await self._asking.unheard(result)
        finally:
            following.cancel()
            if screen.question:
                screen.buffer.reset()  # half an answer is no message
            screen.live, screen.question, screen.hint = None, None, ""
        return result

    def close(self, result: Result, steps: list[closing_lines.Advice], asked: Sequence[str] = ()) -> None:
        screen = self._screen
        screen.gap()
        if self.follower.interrupted and not screen.reads:
            screen.print([""])  # past the terminal's own echo of Ctrl-C
        if result.gaps:
            screen.explain(closing_lines.gaps(result), "yellow")
            screen.gap()
        status = styled(result.status.capitalize(), _ENDINGS.get(result.status, "red"))
        screen.print([status + styled(f"  {closing_lines.summary(result)}", "dim")])
        error = None if result.error and result.error in closing_lines.gaps(result) else result.error
        for words in filter(None, [error, *closing_lines.about_changes(result), result.notice]):
            screen.explain(words)
        for words in [*asked, *closing_lines.laid_out(steps)]:
            screen.say(words)

    async def _hear(self) -> None:
        typed = self._screen.typed
        while not typed.empty():
            if (said := typed.get_nowait()) is None:  # the terminal has gone
                self.follower.stop()
                typed.put_nowait(None)
                return
            await self._asking.take(said)

    def _see(self, event: Event) -> None:
        board = self._board
        if event.type == "reopened":
            self._printed.discard(event.task or "")
        elif event.task == ROOT and event.type == "claimed" and board.ended == len(board.rows):
            self._print_tasks()
        elif event.task == ROOT and (event.type in _LOGGED or "until" in event.detail):
            self._answer.advance()
            if event.detail.get("tool") not in _SHOWN_OTHERWISE:
                self._screen.say("· " + line(board.root.doing, self._screen.width - 3), "dim")

    def _advance(self) -> None:
        self._answer.advance()
        if self.follower.interrupted:
            self._screen.hint = ""
        elif self._screen.reads:
            self._asking.advance()
        self._screen.refresh()

    def _print_tasks(self) -> None:
        if len(self._printed) < len(self._board.rows):
            self._screen.gap()
            lines = tree(self._board, {}, self._printed, self._screen.width, TALLEST_TREE, root=False)
            self._screen.print([*lines, ""])
            self._printed = set(self._board.rows)

    def _draw(self, width: int, height: int) -> list[str]:
        board, foot = self._board, self._foot(width)
        room = min(TALLEST_TREE, height - len(foot) - 1)
        tasks = tree(board, self._stream.calling, self._printed, width, max(1, room), root=bool(board.result.model))
        words = self._answer.live(width, height - len(tasks) - len(foot) - 2)
        return [*words, *([""] if words else []), *tasks, *foot]

    def _foot(self, width: int) -> list[str]:
        board, limits = self._board, self._board.result.limits
        if self.follower.interrupted:
            return paint(text(PAUSING, "yellow"), width)
        spent = [wording.spend(board.usage, limits.max_cost, limits.max_tokens)] if board.uses_models else []
        unseen = [each for each in board.questions if each != self._screen.question]
        asks = [f"{wording.count(len(unseen), 'question')} waiting"] if unseen else []
        stop = "Ctrl-C pauses" if self._works else "Ctrl-C stops waiting"
        return paint(text(" · ".join([*spent, wording.duration(board.seconds), *asks, stop]), "dim"), width)


async def follow(relevo: Relevo, stream: Stream, board: Board, *, works: bool, reads: bool) -> Result:
    """A run that is the whole of this command."""
    async with open_screen(reads=reads) as screen:
        live, first = LiveRun(relevo, screen, stream, board, works=works), board.result
        with signals(live.follower.interrupt, live.follower.stop):
            screen.print(
                heading(f"Run {first.run_id}", wording.models(first), wording.limits(first.limits), screen.width)
            )
            result = await live.follow()
        live.close(result, await closing_lines.next_steps(relevo, result), questions.with_commands(result.questions))
        if unsent := [*live.unheard, *filter(None, [screen.buffer.text.strip()])]:
            screen.say("\n".join(["The run had stopped before it read this:", *unsent]), "yellow")
            screen.say(f'Follow up with: relevo run --session {result.session_id} "TEXT"')
    return result


def heading(title: str, models: str, limits: str, width: int) -> list[str]:
    first = text(title, "bold").append(text(f"  {models}", "not bold"))
    return [*paint(first, width), *paint(text(f"Limits: {limits}", "dim"), width)]
