"""One turn of a coding program: start it, record what it reports, and stop it at a limit."""

import asyncio
import re
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec.structs import replace

from relevo.domain.messages import Memo, Reply, ToolCall, ToolResult
from relevo.domain.text import ends, line
from relevo.domain.usage import Usage
from relevo.runners import messages
from relevo.runners.coding_cli import program as told
from relevo.runners.coding_cli.gateway import Gateway
from relevo.runners.coding_cli.loopback import Halt, serving
from relevo.runners.coding_cli.our_tools import OurTools
from relevo.runners.coding_cli.program import Done, Program, Turn
from relevo.runners.coding_cli.progress import Progress
from relevo.runners.coding_cli.tail import Tail
from relevo.tools.commands import HEAD_BYTES, MAX_SECONDS, TAIL_BYTES
from relevo.workspace.outside import terms
from relevo.workspace.paths import real
from relevo.workspace.sandbox import process

POLL_SECONDS = 0.02
EXIT_SECONDS = 2  # for a program that has given its result, or been refused a call, to save its conversation
RAW_TRANSCRIPT = "raw transcript"  # the key of the memos that hold its addresses
MOST_RAW_BYTES = 8_000_000


class RunningTurn:
    def __init__(self, program: Program, progress: Progress, *, is_probe: bool) -> None:
        self.job, self.journal, self.program, self.progress = program.job, program.job.journal, program, progress
        self.halt = Halt()
        self.gateway = Gateway(program, progress, self.halt, is_probe=is_probe)
        self.tools = OurTools(self.job, progress, self.halt)
        self.done: Done | None = None
        self.session, self.said, self.raw = progress.session, "", list[str]()
        self.open: dict[str, tuple[ToolCall, float]] = {}

    async def turn(self, prompt: str) -> Done | None:
        """How the program ended, or None if its time ran out. Raises whatever halted it, such as a limit."""
        workspace = self.program.workspace
        workspace.cache.mkdir(parents=True, exist_ok=True)
        is_metered = not self.program.unroutable(workspace.env)
        async with AsyncExitStack() as stack:
            temp, private = (
                real(stack.enter_context(TemporaryDirectory(prefix="relevo-", dir=parent, ignore_cleanup_errors=True)))
                for parent in (None, workspace.cache)
            )
            rules = await asyncio.to_thread(stack.enter_context, terms(workspace, temp))
            stack.push_async_callback(self._close)
            address = await stack.enter_async_context(serving(self.gateway.answer, self.tools.answer))
            turn = Turn(
                self.session, address, is_metered, self.tools, lambda: self.gateway.was_called, rules, temp, private
            )
            command = await stack.enter_async_context(self.program.command(turn))
            if not is_metered:
                self.journal.charge(self.model, Usage(cost_usd=None))
            await self._run(command, self.journal.safe(prompt) + await self._lend_artifacts(temp), private / "output")
        return await self._ending()

    @property
    def model(self) -> str:
        return self.progress.model_in(self.job)

    async def _ending(self) -> Done | None:
        """Only now is a report kept: the program has checked its sandbox, and a kill before that must not accept it."""
        if self.halt.cause:
            raise self.halt.cause
        if self.gateway.gave_up or (self.done and self.done.error):
            return self.gateway.trouble or self.done
        if self.done:
            self.progress.report = self.said
            self.progress.save(self.job)
            await self.gateway.provider_answered()
            await self.journal.flush()
        return self.done

    async def _run(self, command: told.Command, prompt: str, output: Path) -> None:
        output.touch()
        tail = Tail(output)
        argv = ["/bin/sh", "-c", 'exec "$@" >"$0"', str(output), *command.argv]
        launched = process.Launch(argv, self.program.workspace.root, command.env)
        running = asyncio.create_task(process.launch(launched, timeout=self.job.deadline.seconds_left, stdin=prompt))
        try:
            await self._follow(tail, running)
        finally:
            running.cancel()
            await asyncio.wait([running])
            await self._read(tail, ended=True)
        if running.cancelled():
            return
        status, printed = running.result()
        complaint = printed.text(self.journal.safe).strip()
        self.raw += [complaint] if complaint else []
        if self.done is None and status is not None:
            cause = complaint[-500:] or (self.raw[-1] if self.raw else "it printed nothing")
            self.done = self.program.failure(f"it exited {status} with no result: {cause}")

    async def _follow(self, tail: Tail, running: asyncio.Task[object]) -> None:
        """Return when the program has ended, or must."""
        now = asyncio.get_running_loop().time
        heard = now()
        while not running.done():
            await asyncio.wait([running], timeout=POLL_SECONDS)
            if await self._read(tail) or self.gateway.open_calls:
                heard = now()
            if self.done or self.halt.cause or self.gateway.gave_up:
                await asyncio.wait([running], timeout=EXIT_SECONDS)
                return
            self.journal.heed_stop()
            if now() >= self.job.deadline.work:
                return
            # Twice ours, so that the program's own time-out and retry come first.
            if now() - heard > (patience := 2 * self.job.settings.model_silence + MAX_SECONDS * bool(self.open)):
                self.done = Done(f"it was silent for {patience:g} s")
                return

    async def _read(self, tail: Tail, *, ended: bool = False) -> bool:
        records = list(tail.records(ended=ended))
        for record in records:
            if record.get("type") != "stream_event":  # a secret split between two pieces could not be masked
                self.raw.append(msgspec.json.encode(record).decode())
            events: list[told.Event] = []
            with suppress(LookupError, TypeError, AttributeError):  # a line of a new shape is left to the raw output
                events.extend(self.program.read(record))
            for event in events:
                self._note(event)
        if records:
            self.progress.save(self.job)
            await self.journal.flush()
        return bool(records)

    def _note(self, event: told.Event) -> None:
        job, journal, progress = self.job, self.journal, self.progress
        if isinstance(event, (told.Said, told.Began)):  # only now has the program a conversation to resume
            progress.session, progress.unheard = self.session, ""
        match event:
            case told.Session():
                self.session = event.id
            case told.Said():
                self.said = journal.safe(event.text)
                journal.add(Reply(self.model, self.said))
                for piece in "", self.said:
                    job.watcher.text(job.claim.run, job.claim.task, piece)
            case told.Began():
                self.said, self.open[event.call.id] = "", (event.call, time.monotonic())
                journal.event("tool", tool=event.call.name, subject=line(journal.safe(event.subject), 120))
            case told.Ended():
                self._end_call(event)
            case Done():
                self.done = event

    def _end_call(self, ended: told.Ended) -> None:
        if ended.call_id not in self.open:
            return
        call, began = self.open.pop(ended.call_id)
        journal, output = self.journal, ends(self.journal.safe(ended.output), HEAD_BYTES, TAIL_BYTES)
        call = replace(call, id=f"call_{len(journal.entries)}")  # a program's own ids start again with each turn
        result = ToolResult(call.id, output, "ok" if ended.ok else "error", ended.observed)
        journal.add(Reply(self.model, calls=(call,)))
        journal.add(result)
        journal.event("tool-result", tool=call.name, status=result.status, ms=round((time.monotonic() - began) * 1000))

    async def _close(self) -> None:
        for call_id in list(self.open):
            self._end_call(told.Ended(call_id, "Outcome unknown: the program was stopped during this call.", ok=False))
        await self.gateway.aclose()
        self.progress.save(self.job)
        if self.raw:  # not under `artifact:`, so that no agent's tool can read it
            address = f"transcript:{self.job.claim.task}/{len(self.journal.entries)}"
            text = ends(self.journal.safe("\n".join(self.raw)), MOST_RAW_BYTES // 2, MOST_RAW_BYTES // 2)
            await self.journal.save_at(address, text)
            self.journal.add(Memo(RAW_TRANSCRIPT, address))

    async def _lend_artifacts(self, temp: Path) -> str:
        """The program has no tool for the artifacts that its task names, so it gets them as files."""
        lines: list[str] = []
        for address in dict.fromkeys(re.findall(r"artifact:[^\s\]]+", messages.all_told(self.job))):
            if (text := await self.journal.read(address)) is not None:
                (file := temp / f"artifact-{len(lines) + 1}.txt").write_text(text, encoding="utf-8")
                lines.append(f"\n\nRead {address} as the file {file}")
        return "".join(lines)
