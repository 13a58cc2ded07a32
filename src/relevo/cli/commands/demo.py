"""`relevo demo`: a real run on a small bundled project, told as it happens."""

import asyncio
import signal
import tempfile
from argparse import Namespace
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from relevo.api import Relevo, Run
from relevo.api.doctor import sandbox_in_use
from relevo.cli.demo.provider import Provider
from relevo.cli.demo.script import REQUEST
from relevo.cli.demo.stage import Stage
from relevo.cli.output.printing import say, say_json, warn
from relevo.domain.errors import RelevoError
from relevo.domain.results import Event
from relevo.domain.text import line

MOST_SECONDS = 120
INTRODUCTION = f"""\
Relevo's demo. Only the model's replies are scripted: the workers, the ledger, the tools and the crash are real.
It needs no key, and works on a copy of a small project in a temporary folder.

Request: {REQUEST}
"""
NEXT = """
Look at this run again:  relevo show {run}, relevo events {run}
Then, in a project of yours and with an API key set:

  relevo run "What does this project leave untested?" --max-cost 0.50"""
_TOLD = {
    ("root", "tool"): "delegates inventory, then test, then review",
    ("inventory", "lease-expired"): "its worker is dead. Another goes on from the ledger, and repeats no finished step",
    ("test", "retry"): "says it is done, but its check fails. It sees the failure and tries again",
    ("test", "succeeded"): "passes its check, and its change is kept",
    ("root", "succeeded"): "gives the answer",
}
_UNWELL = ("partial", "failed", "blocked", "cancelled")
_SHOWN = ("claimed", "lease-expired", "retry", "succeeded", *_UNWELL)


async def demo(arguments: Namespace) -> int:
    playing = asyncio.create_task(_play(arguments))
    for stopping in signal.SIGTERM, signal.SIGHUP:  # these clean up as Ctrl-C does
        asyncio.get_running_loop().add_signal_handler(stopping, playing.cancel)
    try:
        return await playing
    except asyncio.CancelledError:
        return 130


async def _play(arguments: Namespace) -> int:
    users, provider = Relevo(workspace=arguments.folder), Provider()
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(users)  # makes the ledger, if this is the user's first command
        warn(INTRODUCTION)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="relevo-demo-"))).resolve()
        server = await asyncio.start_server(provider.serve, "127.0.0.1")
        stack.callback(server.close)
        stage = Stage(folder, users.settings.home, users.settings.database_url, server.sockets[0].getsockname()[1])
        stack.push_async_callback(stage.stop_workers)
        await stage.commit()
        _tell("demo", await sandbox_in_use(stage.env))
        relevo = await stack.enter_async_context(Relevo(workspace=stage.project, env=stage.env))
        run = await relevo.start(REQUEST, detach=True, queue=stage.queue)
        provider.find_faults = partial(_faults, run)
        try:
            events = await _perform(run, stage, provider)
        except BaseException:
            await run.cancel()  # its folder and its model are about to go
            raise
        result, faults = await run.show(), await _faults(run)
    if arguments.json:
        say_json(result)
    else:
        from relevo.cli.output.tables import event_table, task_table

        say(f"\n{result.answer}\n\n{task_table(result)}\n\n{event_table(events)}")
    if faults or result.status != "complete":
        causes = "; ".join(faults) or result.error or f"its run is {result.status}"
        raise RelevoError(f"The demo failed ({causes}). Try: relevo doctor, relevo events {run.id}")
    if not arguments.json:
        say(NEXT.format(run=run.id))
    return 0


async def _faults(run: Run) -> list[str]:
    """What has gone wrong so far, apart from the crash and the failed check that the script plans."""
    tools = [
        f"{event.task}: {event.detail['tool']} failed"
        async for event in run.events(follow=False)
        if event.type == "tool-result" and event.detail["status"] != "ok"
    ]
    unwell = (task for task in (await run.show()).tasks if task.status in _UNWELL)
    return [*tools, *(f"{task.name}: {line(task.error or task.status)}" for task in unwell)]


async def _perform(run: Run, stage: Stage, provider: Provider) -> list[Event]:
    caught_up = asyncio.Event()
    try:
        async with asyncio.timeout(MOST_SECONDS), asyncio.TaskGroup() as group:
            crew = group.create_task(_lose_a_worker(stage, provider, caught_up))
            events = await _narrate(run, caught_up)
            crew.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    except TimeoutError:
        raise RelevoError(f"The demo did not end in {MOST_SECONDS} s. See why with: relevo events {run.id}") from None
    return events


async def _lose_a_worker(stage: Stage, provider: Provider, caught_up: asyncio.Event) -> None:
    first = await stage.start_worker()
    _tell("demo", f"starts a worker, process {first.pid}")
    provider.on_stall = first.kill
    await first.wait()
    if not provider.stalled:
        raise stage.failure(first)
    await caught_up.wait()  # the worker's last step is told before its death
    _tell("demo", f"kill -9 {first.pid}, while it holds inventory")
    second = await stage.start_worker()
    _tell("demo", f"starts another worker, process {second.pid}")
    await second.wait()
    raise stage.failure(second)


async def _narrate(run: Run, caught_up: asyncio.Event) -> list[Event]:
    """The events that change a task's state, told as they happen."""
    events, untold = [], dict(_TOLD)
    async for event in run.events():
        if told := untold.pop((event.task or "", event.type), None):
            _tell(event.task, told)
        elif event.type == "tool" and event.task != "root":
            _tell(event.task, f"{event.detail['tool']} {event.detail['subject']}".strip())
        elif event.type in _SHOWN and event.task != "root":
            _tell(event.task, event.type)
        if event.detail.get("tool") == "read_file":
            caught_up.set()
        if event.type in _SHOWN:
            events.append(event)
    return events


def _tell(who: str | None, what: str) -> None:
    warn(f"  {who:<10} {what}")
