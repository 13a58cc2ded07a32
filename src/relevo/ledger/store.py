"""What the ledger needs from a database. SQL is written once, for PostgreSQL, with `$1` placeholders."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar
from weakref import WeakValueDictionary

P = ParamSpec("P")
T = TypeVar("T")
Row = Sequence[Any]

# Topics that a commit can announce. A run's id is one too: that run has new events.
WORK = "work"  # a task can be claimed
REVOKED = "revoked"  # a running task was cancelled or taken over
FREED = "freed"  # a write lock was released


def status_of(run: str) -> str:
    """The topic of a change in the run's status."""
    return f"{run} status"


class Tx(Protocol):
    now: float  # the store's clock, which leases use
    topics: set[str]  # announced once the transaction commits

    async def execute(self, sql: str, *values: object) -> None: ...

    async def many(self, sql: str, rows: Iterable[Row]) -> None: ...

    async def all(self, sql: str, *values: object) -> Sequence[Row]: ...

    async def one(self, sql: str, *values: object) -> Row | None: ...

    async def has_table(self, name: str) -> bool: ...

    async def serialize(self, key: str) -> None:
        """Wait until no other transaction holds `key`, and hold it to the end of this one."""


class Changes:
    """Wakes those who wait for a topic. Watch first, then read, then wait: that way no commit is missed."""

    def __init__(self) -> None:
        self._watched: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def watch(self, topic: str) -> asyncio.Event:
        return self._watched.setdefault(topic, asyncio.Event())

    def announce(self, topics: Iterable[str]) -> None:
        for topic in topics:
            if event := self._watched.pop(topic, None):
                event.set()

    def announce_all(self) -> None:
        self.announce(list(self._watched))


async def wait_for(change: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await change.wait()


class Store(Protocol):
    """A transaction awaits nothing but its `Tx`, and is safe to run again if its commit was not confirmed."""

    changes: Changes

    async def write(self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `work` in one durable transaction."""

    async def read(self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `work` on one snapshot."""

    async def close(self) -> None: ...
