"""Work that a cancellation must not cut short, and blocking work that must not stop the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def to_the_end(work: Awaitable[T]) -> T:
    """A cancellation waits for `work`, so that no lock or folder is given up under it."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await to_the_end(asyncio.gather(task, return_exceptions=True))
        raise


async def in_thread(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but a cancellation waits for the thread."""
    return await to_the_end(asyncio.to_thread(work, *args, **kwargs))
