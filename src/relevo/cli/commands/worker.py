"""`relevo worker`."""

import asyncio
import logging
import signal
import time
from argparse import Namespace
from contextlib import AsyncExitStack, suppress

from msgspec.structs import replace

from relevo.api import Relevo
from relevo.cli.output.printing import warn
from relevo.cli.user_tools import load_tools
from relevo.domain.errors import LedgerError
from relevo.domain.remotes import ANY

REPEAT_SECONDS = 30
log = logging.getLogger("relevo")


class _Log(logging.Handler):
    """One harmless line for each record. An outage is told now and then, not at each try."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        text = " ".join(record.getMessage().splitlines())
        if record.exc_info:
            text += "\n" + logging.Formatter().formatException(record.exc_info)
        if record.levelno >= logging.WARNING:
            self._warned = {said: at for said, at in self._warned.items() if record.created - at < REPEAT_SECONDS}
            if self._warned.setdefault(text, record.created) != record.created:
                return
        with suppress(OSError):  # a log that nobody reads must not stop the work
            warn(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")


async def worker(arguments: Namespace) -> int:
    relevo = Relevo(workspace=arguments.folder, **load_tools(arguments.tools))
    if relevo.settings.repos is None:
        relevo.settings = replace(relevo.settings, repos=(ANY,))
    log.addHandler(_Log())
    log.setLevel(logging.INFO)
    log.propagate = False
    drain, cut = asyncio.Event(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, lambda: (cut if drain.is_set() else drain).set())
    async with AsyncExitStack() as stack:
        if not await _open(relevo, stack, drain):
            return 0
        serving = await relevo.worker(slots=arguments.slots, queues=arguments.queues or ["default"])
        log.info("Worker %s serves %s with %d slots.", serving.info.id, ", ".join(serving.info.queues), arguments.slots)
        await serving.until(drain)
        log.info("Stopping once the calls in flight have finished. A second signal cuts them.")
        either = [asyncio.create_task(serving.let_go()), asyncio.create_task(cut.wait())]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        for task in either:
            task.cancel()
    log.info("Stopped.")
    return 0


async def _open(relevo: Relevo, stack: AsyncExitStack, stop: asyncio.Event) -> bool:
    """Wait for a database server that is down, since it often starts along with its workers."""
    while not stop.is_set():
        try:
            await stack.enter_async_context(relevo)
            return True
        except LedgerError as error:
            if not relevo.settings.database_url:
                raise
            log.warning("%s Trying again.", error)
        await asyncio.sleep(0.5)
    return False
