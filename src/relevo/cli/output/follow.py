"""Staying with a run until it stops, and stopping it on a signal."""

import asyncio
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from relevo.cli.output.board import Board
from relevo.domain.lifecycle import RUN_ACTIVE
from relevo.domain.results import Event, Result

PAUSING = "Pausing after the calls in flight. Ctrl-C again cuts them, at their full price."


class Follower:
    """`works` says that this process does the run's work, and `asks` that a person is here to answer its questions."""

    def __init__(self, board: Board, *, works: bool, asks: bool = False) -> None:
        self.board, self._works, self._asks = board, works, asks
        self._pauses: list[asyncio.Task[None]] = []
        self._interrupted: asyncio.Future[None] = asyncio.Future()

    @property
    def interrupted(self) -> bool:
        return self._interrupted.done()

    def interrupt(self) -> None:
        """The first time, calls in flight may finish. The second cuts them."""
        if self._works:
            self._pauses.append(asyncio.create_task(self.board.run.pause(cut=self.interrupted)))
        if not self.interrupted:
            self._interrupted.set_result(None)

    def stop(self) -> None:
        """Never cuts: one closed terminal is heard of several times."""
        if not self.interrupted:
            self.interrupt()

    async def follow(self, tell: Callable[[Event], None]) -> Result:
        run, status = self.board.run, self.board.result.status
        if status in RUN_ACTIVE or (status == "waiting" and self._asks):
            reading = asyncio.create_task(self._read(tell, follow=True))
            try:
                await asyncio.wait([reading, self._interrupted], return_when=asyncio.FIRST_COMPLETED)
            finally:
                reading.cancel()
            await asyncio.wait([reading])
            if not reading.cancelled():
                reading.result()
        while self._pauses:
            await self._pauses.pop(0)
        await self._read(tell, follow=False)
        return await (run.show() if self.interrupted else run.result())

    async def _read(self, tell: Callable[[Event], None], *, follow: bool) -> None:
        board = self.board
        async for event in board.run.events(board.seq, follow=follow, through_waits=self._asks):
            await board.see(event)
            tell(event)
            if follow and event.type == "run-paused":
                return


@contextmanager
def signals(interrupt: Callable[[], None], terminate: Callable[[], None]) -> Iterator[None]:
    """Call `interrupt` on SIGINT, and `terminate` on SIGTERM and SIGHUP."""

    def hang_up() -> None:
        for descriptor in terminals:  # a terminal that has gone refuses every write
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        terminate()

    loop, terminals = asyncio.get_running_loop(), [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]
    handlers = {signal.SIGINT: interrupt, signal.SIGTERM: terminate}
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        handlers[signal.SIGHUP] = hang_up
    for number, handler in handlers.items():
        loop.add_signal_handler(number, handler)
    try:
        yield
    finally:
        for number in handlers:
            loop.remove_signal_handler(number)
