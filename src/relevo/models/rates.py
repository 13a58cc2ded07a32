"""Requests and tokens a minute for each provider: counted in this process, and in Redis if there is one."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping
from importlib.util import find_spec

from limits import RateLimitItem, RateLimitItemPerSecond
from limits.aio.storage import MemoryStorage, RedisStorage
from limits.aio.strategies import MovingWindowRateLimiter
from limits.errors import ConfigurationError, StorageError

from relevo.domain.errors import UsageError, needs_extra
from relevo.domain.providers import RateLimit

MAX_UNITS = 20_000  # a moving window stores an entry for each unit, so large limits are counted in coarser ones
REDIS_PATIENCE_SECONDS = 1
REDIS_REST_SECONDS = 5

Demand = tuple[RateLimitItem, int]
log = logging.getLogger(__name__)


class Rates:
    def __init__(self, limits: Mapping[str, RateLimit], redis_url: str | None, window_seconds: int = 60) -> None:
        self._limits, self._window = limits, window_seconds
        self._local = MovingWindowRateLimiter(MemoryStorage())
        self._redis = _redis(redis_url) if redis_url else None
        self._redis_down_until = 0.0
        self._queues: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def admit(self, provider: str, tokens: int) -> None:
        limit = self._limits[provider]
        wanted = (("requests", limit.requests_per_minute, 1), ("tokens", limit.tokens_per_minute, tokens))
        demands = [self._demand(f"{provider}/{name}", allowed, cost) for name, allowed, cost in wanted if allowed]
        async with self._queues[provider]:  # first come, first served: small calls cannot starve a large one
            while wait := await _wait(self._local, demands) or await self._take_shared(demands):
                await asyncio.sleep(wait)
            await _take(self._local, demands)  # always, so that the count is there when Redis is not

    async def aclose(self) -> None:
        if self._redis:
            await self._redis.bridge.get_connection().aclose()  # type: ignore[attr-defined]

    def _demand(self, name: str, allowed: int, cost: int) -> Demand:
        unit = math.ceil(allowed / MAX_UNITS)
        item = RateLimitItemPerSecond(allowed // unit, self._window, namespace=f"relevo/{name}")
        return item, max(1, min(math.ceil(cost / unit), item.amount))  # a call over the whole limit goes alone

    async def _take_shared(self, demands: list[Demand]) -> float:
        if self._redis is None or time.monotonic() < self._redis_down_until:
            return 0
        shared = MovingWindowRateLimiter(self._redis)
        try:
            async with asyncio.timeout(REDIS_PATIENCE_SECONDS):
                wait = await _wait(shared, demands) or await _take(shared, demands)
        except (StorageError, TimeoutError) as error:
            if not self._redis_down_until:
                cause = type(getattr(error, "storage_error", error)).__name__
                log.warning("RELEVO_REDIS_URL does not work (%s). Rate limits count this process alone for now.", cause)
            self._redis_down_until = time.monotonic() + REDIS_REST_SECONDS
            return 0
        self._redis_down_until = 0
        return wait


async def _wait(limiter: MovingWindowRateLimiter, demands: list[Demand]) -> float:
    """Seconds until it is worth asking again, or 0 if there is room now. Nothing is taken: there is no refund."""
    for item, cost in demands:
        window = await limiter.get_window_stats(item)
        if window.remaining < cost:
            return min(max(window.reset_time - time.time(), 0), item.get_expiry()) + 0.01
    return 0


async def _take(limiter: MovingWindowRateLimiter, demands: list[Demand]) -> float:
    """0, or a moment to wait if another process took the room first."""
    for item, cost in demands:
        if not await limiter.hit(item, cost=cost):
            return 0.01
    return 0


def _redis(url: str) -> RedisStorage:
    if not find_spec("redis"):
        raise needs_extra("RELEVO_REDIS_URL", "postgres")
    try:
        if url.startswith(("redis://", "rediss://")):
            return RedisStorage(f"async+{url}", wrap_exceptions=True, implementation="redispy")
    except (ConfigurationError, ValueError):
        pass  # its message could show the password
    raise UsageError("RELEVO_REDIS_URL is not a Redis URL. Write it like redis://host:6379/0, or unset it")
