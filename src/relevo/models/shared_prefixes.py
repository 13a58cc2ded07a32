"""Tasks of one role begin with the same tools and prompt. One call caches those, and the rest read them."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

MOST_SECONDS = 10
USUAL_CACHE_SECONDS = 300


class _Write(NamedTuple):
    readable: asyncio.Event  # an entry can be read only once the call that writes it has begun to answer
    began: float
    lapses: float


class SharedPrefixes:
    def __init__(self) -> None:
        self._writes: dict[Hashable, _Write] = {}

    @asynccontextmanager
    async def in_turn(self, prefix: Hashable, cache_seconds: float) -> AsyncIterator[Callable[[], None] | None]:
        """Surrounds a first call. The one that is to write gets a function to call when its answer begins."""
        now, cache_seconds = time.monotonic(), cache_seconds or USUAL_CACHE_SECONDS
        self._writes = {key: write for key, write in self._writes.items() if write.lapses > now}
        if write := self._writes.get(prefix):
            if not write.readable.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(write.readable.wait(), write.began + MOST_SECONDS - now)
            self._writes[prefix] = write._replace(lapses=time.monotonic() + cache_seconds)
            yield None
            return
        write = self._writes[prefix] = _Write(asyncio.Event(), now, now + cache_seconds)
        try:
            yield write.readable.set
        finally:
            write.readable.set()
