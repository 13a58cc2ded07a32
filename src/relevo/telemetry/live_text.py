"""Streaming text between processes, by Redis pub/sub. It is a courtesy: what cannot be sent is dropped."""

import asyncio
import logging
import secrets
from collections import deque
from typing import TYPE_CHECKING

import msgspec

from relevo.domain.text import clean
from relevo.domain.watcher import Watcher

if TYPE_CHECKING:
    from redis.asyncio import Redis

CHANNEL = "relevo:text"
MOST_WAITING = 10_000
PATIENCE_SECONDS = 10
REST_SECONDS = 2

_PROCESS = secrets.token_hex(8)
_Piece = tuple[str, str, str]  # run, task, text
_read = msgspec.json.Decoder(tuple[str, list[_Piece]]).decode
log = logging.getLogger("relevo")


class Publisher(Watcher):
    def __init__(self, url: str) -> None:
        self._url = url
        self._waiting = deque[_Piece](maxlen=MOST_WAITING)
        self._more = asyncio.Event()
        self._sending: asyncio.Task[None] | None = None

    def text(self, run: str, task: str, piece: str) -> None:
        self._waiting.append((run, task, clean(piece)))
        self._more.set()
        self._sending = self._sending or asyncio.create_task(self._send())

    async def aclose(self) -> None:
        if self._sending:
            self._sending.cancel()
            await asyncio.wait([self._sending])

    async def _send(self) -> None:
        from redis import RedisError

        async with _client(self._url) as client:
            while await self._more.wait():
                self._more.clear()
                message = msgspec.json.encode((_PROCESS, list(self._waiting)))
                self._waiting.clear()
                try:
                    async with asyncio.timeout(PATIENCE_SECONDS):
                        await client.publish(CHANNEL, message)
                except (RedisError, OSError):
                    await asyncio.sleep(REST_SECONDS)
                    self._waiting.clear()


async def relay(url: str, watcher: Watcher) -> None:
    """Pass on other processes' text until cancelled, connecting again whenever Redis comes back."""
    from redis import RedisError

    warned = False
    while True:
        try:
            async with _client(url) as client, client.pubsub(ignore_subscribe_messages=True) as subscription:
                await subscription.subscribe(CHANNEL)
                warned = False
                while True:
                    if message := await subscription.get_message(timeout=PATIENCE_SECONDS):
                        process, pieces = _read(message["data"])
                        for piece in pieces if process != _PROCESS else ():
                            watcher.text(*piece)
        except (RedisError, OSError, msgspec.DecodeError) as error:
            if not warned:  # the error's own words could show the password
                log.warning("RELEVO_REDIS_URL does not work (%s). No live text for now.", type(error).__name__)
            warned = True
            await asyncio.sleep(REST_SECONDS)


def _client(url: str) -> "Redis":
    from redis.asyncio import Redis

    return Redis.from_url(url, socket_connect_timeout=PATIENCE_SECONDS, health_check_interval=30)
