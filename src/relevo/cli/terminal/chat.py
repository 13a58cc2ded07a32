"""The chat: each message is a run of one session."""

import shlex
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from relevo.api import Relevo, Run
from relevo.cli.arguments import options, parse
from relevo.cli.output import closing_lines, wording
from relevo.cli.output.board import Board
from relevo.cli.output.follow import signals
from relevo.cli.output.stream import Stream
from relevo.cli.terminal.asking import echo
from relevo.cli.terminal.history import PrivateHistory
from relevo.cli.terminal.live import LiveRun, heading
from relevo.cli.terminal.paint import styled
from relevo.cli.terminal.screen import Screen, open_screen
from relevo.domain.errors import RelevoError, UsageError
from relevo.domain.results import Session

HELP = """\
/cost              what this session has spent, and its ceiling
/diff [TASK]       what the last run changed
/undo [--all]      revert that
/model [P/NAME]    show the model, or change it
/resume [FLAGS]    go on with the last run, as in /resume --max-cost 10
/retry [TASK]      try what failed in it again
/help              this
/quit              leave, as Ctrl-D does

Enter sends. Alt-Enter, or \\ and then Enter, starts a new line. Up recalls earlier messages.
While a run works, what you type steers it, and Ctrl-C pauses it."""
_PATCH_STYLES = {"diff ": "bold", "+++": "bold", "---": "bold", "@@": "cyan", "+": "green", "-": "red"}


class Chat:
    def __init__(
        self, relevo: Relevo, screen: Screen, stream: Stream, session: Session | None, changes: dict[str, Any]
    ) -> None:
        self._relevo, self._screen, self._stream = relevo, screen, stream
        self.session = session.session_id if session else None
        self._last = session.runs[-1].run_id if session and session.runs else None
        self._options: dict[str, Any] = {}
        self._changes = changes  # to the session's restrictions, by the flags
        self._backlog: deque[str] = deque()
        self._live: LiveRun | None = None
        self.terminated = False
        self._commands: dict[str, Callable[[str], Awaitable[None]]] = {
            "/cost": self._cost,
            "/diff": self._diff,
            "/undo": self._undo,
            "/model": self._model,
            "/resume": partial(self._go_on, "resume"),
            "/retry": partial(self._go_on, "retry"),
            "/help": self._help,
        }

    async def talk(self) -> None:
        screen = self._screen
        while not self.terminated:
            screen.gap()
            screen.hint, screen.on_interrupt = "Say what you want, or /help", self.interrupt
            words = self._backlog.popleft() if self._backlog else (typed := await screen.typed.get()) and typed.text
            if not words or words in ("/quit", "/exit"):
                return
            screen.print(echo(words))
            screen.hint = ""
            try:
                await self._do(words)
            except RelevoError as error:
                screen.explain(str(error), "red")

    def interrupt(self) -> None:
        if self._live:
            self._live.follower.interrupt()
        else:
            self._screen.buffer.reset()
            self._screen.hint = "Ctrl-D leaves"

    def terminate(self) -> None:
        self.terminated = True
        self._screen.typed.put_nowait(None)  # a run that reads this pauses

    async def _do(self, words: str) -> None:
        if not _is_command(words):
            await self._follow(await self._relevo.start(words, session=self.session, **self._changes | self._options))
            return
        name, _, rest = words.partition(" ")
        if name.lower() not in self._commands:
            raise UsageError(f"There is no command {name}. See them with /help")
        await self._commands[name.lower()](rest.strip())

    async def _follow(self, run: Run) -> None:
        screen, board = self._screen, await Board.of(run)
        self.session, self._last = board.result.session_id, run.id
        live = self._live = LiveRun(self._relevo, screen, self._stream, board, is_command=_is_command)
        try:
            result = await live.follow()
        except RelevoError:
            await run.pause()  # or it would go on spending unseen
            raise
        finally:
            self._live = None
        steps = await closing_lines.next_steps(self._relevo, result, in_chat=True)
        live.close(result, [(why, _slashed(how, run.id)) for why, how in steps])
        if live.follower.interrupted:  # the person wants things to stop, so nothing is sent for them
            screen.buffer.text = "\n".join(filter(None, [*self._backlog, *live.unheard, screen.buffer.text]))
            screen.buffer.cursor_position = len(screen.buffer.text)
            self._backlog.clear()
        else:
            self._backlog.extend(live.unheard)

    async def _last_run(self) -> Run:
        if self._last is None:
            raise UsageError("This chat has had no run yet. To go on with an earlier one: relevo --session last")
        return await self._relevo.get(self._last)

    async def _go_on(self, verb: str, rest: str) -> None:
        run = await self._last_run()
        try:
            flags = shlex.split(rest)
        except ValueError as error:
            raise UsageError(f"{error}. Write it like /{verb} --max-cost 10") from None
        if {"-h", "--help", "--detach"} & set(flags):
            raise UsageError(f"/{verb} takes the limits and sandbox flags of: relevo {verb} --help")
        arguments = parse([verb, run.id, *flags])
        if (await run.show()).status == "complete":
            raise UsageError("The last run is complete. Say what you want next.")
        given = self._options | options(arguments)
        await self._follow(await (run.retry(arguments.task, **given) if verb == "retry" else run.resume(**given)))

    async def _cost(self, rest: str) -> None:
        if self.session is None:
            self._screen.say("Nothing is spent yet.")
            return
        session = await self._relevo.session(self.session)
        capped = session.max_cost is not None or session.max_tokens is not None
        total = wording.bill(session.usage, session.max_cost, session.max_tokens)
        self._screen.say(f"This session: {total}, in {wording.count(len(session.runs), 'run')}")
        self._screen.say(f"The last run: {closing_lines.summary(session.runs[-1])}")
        if not capped:
            self._screen.say("Each run has its limits; the session has none (--session-max-cost sets one).", "dim")

    async def _diff(self, task: str) -> None:
        patch = (await (await self._last_run()).diff(task or None)).decode(errors="backslashreplace")
        lines = patch.removesuffix("\n").split("\n") if patch else ["The last run changed nothing."]
        self._screen.print([styled(each, _patch_style(each)) for each in lines])

    async def _undo(self, rest: str) -> None:
        if rest not in ("", "--all"):
            raise UsageError("/undo reverts the last run, and takes only --all. For another: relevo undo RUN")
        undone, say = await (await self._last_run()).undo(unsure_too=bool(rest)), self._screen.say
        say("\n".join(f"Reverted {name}" for name in undone.restored) or "Nothing was reverted.")
        for name in undone.clashes:
            say(f"Left {name} alone: it clashes with a later change.", "yellow")
        for name in undone.unsure:
            say(f"Left {name} alone: it changed while a command ran, perhaps by you. /undo --all reverts it.", "yellow")
        if undone.saved:
            say(f"What was overwritten is kept in {undone.saved}", "dim")

    async def _model(self, name: str) -> None:
        model = await self._relevo.model(name or self._options.get("model"))
        if name:
            self._options["model"] = model
        self._screen.say(f"The model is {'now ' * bool(name)}{model}")

    async def _help(self, rest: str) -> None:
        self._screen.say(HELP)


async def converse(relevo: Relevo, stream: Stream, session: Session | None, changes: dict[str, Any]) -> int:
    history = PrivateHistory(relevo.settings.home / "history", relevo.masked)
    async with open_screen(reads=True, history=history) as screen:
        chat = Chat(relevo, screen, stream, session, changes)
        with signals(chat.interrupt, chat.terminate):
            await _greet(relevo, screen, session)
            await chat.talk()
        if chat.session:
            screen.say(f"Continue this chat with: relevo --session {chat.session}")
    return 130 if chat.terminated else 0


async def _greet(relevo: Relevo, screen: Screen, session: Session | None) -> None:
    given, model, trouble = relevo.settings.options, "", ""
    limits = wording.limits(given)
    try:
        model = given.agent or await relevo.model()
        limits = wording.limits(await relevo.limits())
    except UsageError as error:
        trouble = str(error) if model else f"{error}. /model P/NAME chooses one here."
    screen.print(
        heading("Relevo", f"{model} in {relevo.workspace}".strip(), f"{limits}, for each message", screen.width)
    )
    if trouble:
        screen.explain(trouble, "red")
    if session and session.runs:
        last = session.runs[-1]
        screen.say(f"Going on after {wording.count(len(session.runs), 'run')}: {wording.bill(session.usage)}", "dim")
        if last.status in ("paused", "waiting", "partial"):
            screen.say(f"The last one is {last.status}. /resume goes on with it.", "yellow")


def _is_command(words: str) -> bool:
    """`/etc/hosts is wrong` is a message."""
    name = words.split()[0]
    return name.startswith("/") and name[1:].isalpha() and "\n" not in words


def _slashed(command: str, run: str) -> str:
    for verb in ("resume", "retry", "diff"):
        command = command.replace(f"relevo {verb} {run}", f"/{verb}")
    return command


def _patch_style(line: str) -> str:
    return next((style for start, style in _PATCH_STYLES.items() if line.startswith(start)), "")
