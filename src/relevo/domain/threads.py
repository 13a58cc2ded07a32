"""Work that a cancellation must not cut short, and blocking work that must not stop the event loop."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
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


async def in_thread(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run Relevo's own blocking work. A cancellation waits for it."""
    return await to_the_end(asyncio.wrap_future(_pool().submit(_bound(work, *args, **kwargs))))


async def in_own_thread(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Run work that may take any time. Nothing waits for it: not other work, a cancellation or the process's exit."""
    call, done = _bound(work, *args, **kwargs), Future[T]()

    def run() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(call())
            except BaseException as error:  # noqa: BLE001 - raised in the caller
                done.set_exception(error)

    threading.Thread(target=run, name="relevo-call", daemon=True).start()
    return await asyncio.wrap_future(done)


def _bound(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Callable[[], T]:
    """The call, with the caller's context variables."""
    context = copy_context()

    def call() -> T:
        try:
            return context.run(work, *args, **kwargs)
        except StopIteration as error:  # a future cannot hold it, and would never be done
            raise RuntimeError("the function raised StopIteration") from error

    return call


@cache
def _pool() -> ThreadPoolExecutor:
    """Not the event loop's default one, which users' tools can fill."""
    return ThreadPoolExecutor(thread_name_prefix="relevo")


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its threads
