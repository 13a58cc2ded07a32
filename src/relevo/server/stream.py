"""The WebSocket. Events come from the ledger at the client's own pace, so no client can slow a run."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from relevo.api import Run
from relevo.domain.errors import RelevoError
from relevo.domain.text import clean
from relevo.domain.watcher import Watcher
from relevo.server.routes import After, TheRun

MOST_PIECES = 1000
ENDED, TRY_AGAIN = 1000, 1013

router = APIRouter()
Pieces = asyncio.Queue[tuple[str, str]]  # task and text


class LiveText(Watcher):
    """Offers streaming text to those who listen to its run. What a listener has no room for is dropped."""

    def __init__(self) -> None:
        self._listeners: dict[str, set[Pieces]] = {}

    def text(self, run: str, task: str, piece: str) -> None:
        for pieces in self._listeners.get(run, ()):
            with suppress(asyncio.QueueFull):
                pieces.put_nowait((task, piece))

    @contextmanager
    def listen(self, run: str) -> Iterator[Pieces]:
        pieces = Pieces(MOST_PIECES)
        self._listeners.setdefault(run, set()).add(pieces)
        try:
            yield pieces
        finally:
            self._listeners[run].remove(pieces)
            if not self._listeners[run]:
                del self._listeners[run]


@router.websocket("/runs/{run_id}/stream")
async def stream(socket: WebSocket, run: TheRun, after: After = 0, text: bool = False) -> None:
    await socket.accept()
    events = asyncio.create_task(_send_events(socket, run, after))
    jobs = [events, asyncio.create_task(_until_gone(socket))]
    if text:
        jobs.append(asyncio.create_task(_send_text(socket, run)))
    try:
        done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)
    if done == {events}:
        with suppress(WebSocketDisconnect):
            await socket.close(events.result())


async def _send_events(socket: WebSocket, run: Run, after: int) -> int:
    try:
        async for event in run.events(after, through_waits=True):
            await _send(socket, event)
    except RelevoError:
        return TRY_AGAIN
    return ENDED


async def _send_text(socket: WebSocket, run: Run) -> None:
    live: LiveText = socket.app.state.live
    with live.listen(run.id) as pieces:
        while True:
            task, text = await pieces.get()
            await _send(socket, {"type": "text", "task": task, "text": clean(text)})


async def _until_gone(socket: WebSocket) -> None:
    while (await socket.receive())["type"] != "websocket.disconnect":
        pass


async def _send(socket: WebSocket, value: object) -> None:
    await socket.send_text(msgspec.json.encode(value).decode())
