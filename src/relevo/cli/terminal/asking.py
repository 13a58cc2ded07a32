"""What a person types during a run: answers to its questions, and messages that steer it."""

from collections.abc import Callable

from relevo.api import Relevo
from relevo.cli.output.board import Board
from relevo.cli.output.printing import exact
from relevo.cli.output.questions import chosen, is_numbered, listed_options
from relevo.cli.terminal.paint import styled
from relevo.cli.terminal.screen import Screen, Typed
from relevo.domain.errors import UsageError
from relevo.domain.lifecycle import RUN_ENDED
from relevo.domain.messages import User
from relevo.domain.results import Question, Result
from relevo.domain.text import line


class Asking:
    def __init__(self, relevo: Relevo, screen: Screen, board: Board, is_command: Callable[[str], bool]) -> None:
        self._relevo, self._screen, self._board, self._is_command = relevo, screen, board, is_command
        self._answered: set[str] = set()
        self._told: list[str] = []
        self._late: list[str] = []

    def advance(self) -> None:
        """Put the next question. It waits for an empty input line, so that a half-typed message never answers it."""
        screen = self._screen
        waiting = [each for each in self._board.questions if each.id not in self._answered]
        if screen.question not in waiting:
            screen.question = None
        if waiting and screen.question is None and not screen.buffer.text:
            screen.question = waiting[0]
            self._put(waiting[0])
        steering = "Type to steer it" if self._board.result.model else ""
        screen.hint = _hint(screen.question) if screen.question else steering

    async def take(self, typed: Typed) -> None:
        screen, question = self._screen, typed.answers
        if question and question.id not in self._answered:
            self._answered.add(question.id)
            words = chosen(question, typed.text)
            screen.say(f"? {words}\n", "bold")
            self.advance()
            try:
                await self._relevo.answer(question.id, words, detach=True)  # the run is this process's already
            except UsageError as error:
                screen.explain(str(error), "yellow")
        elif not self._is_command(typed.text) and await self._tell(typed.text):
            self._told.append(typed.text)
            screen.gap()
            screen.print([*echo(typed.text), styled("  The root reads this before its next call.", "dim"), ""])
        else:
            self._late.append(typed.text)
            screen.say(f"Kept for after this run: {typed.text}", "dim")

    async def unheard(self, result: Result) -> list[str]:
        """What was typed and never reached the model. A run that is only paused still holds what it was told."""
        if not self._told or result.status not in RUN_ENDED:
            return self._late
        heard = [each.text for each in await self._board.run.transcript() if isinstance(each, User)]
        missed = [told for told in self._told if not any(self._relevo.masked(told) in it for it in heard)]
        return missed + self._late

    async def _tell(self, words: str) -> bool:
        if not self._board.result.model:  # there is no root agent to read it
            return False
        try:
            await self._board.run.tell(words)
        except UsageError:
            return False
        return True

    def _put(self, question: Question) -> None:
        screen, approval = self._screen, question.kind == "approval"
        screen.gap()
        screen.say(f"{question.task} {'asks to make this call' if approval else 'asks'}:", "bold yellow")
        if approval:
            screen.say(exact(question.call or question.text))
            if question.why:
                screen.say(f"It needs approval: {exact(question.why)}.", "dim")
            return
        screen.explain(question.text)
        for option in listed_options(question):
            screen.say(option)


def echo(words: str) -> list[str]:
    first, *rest = words.split("\n")
    return [styled("❯ ", "bold cyan") + styled(first, "bold"), *(styled(f"  {each}", "bold") for each in rest)]  # noqa: RUF001


def _hint(question: Question) -> str:
    if question.kind == "approval":
        always = f"always, for each `{line(question.always, 40)}`; " if question.always else ""
        return f"yes to allow it; {always}no, or what to do instead, to refuse"
    return "A number, or your own answer" if is_numbered(question) else "Your answer"
