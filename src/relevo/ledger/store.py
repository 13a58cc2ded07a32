"""What the ledger needs from a database. SQL is written once, for PostgreSQL, with `$1` placeholders."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence, Sized
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar
from weakref import WeakValueDictionary

from relevo.domain.text import clean

P = ParamSpec("P")
T = TypeVar("T")
Row = Sequence[Any]

# Topics that a commit can announce. A run's id is one too: that run has new events.
WORK = "work"  # a task can be claimed
REVOKED = "revoked"  # a running task was cancelled or taken over
FREED = "freed"  # a write lock was released
NOTICES = "notices"  # the outbox has a new one
SHARED_ROOM = "shared room"  # a run has given back some of a ceiling that it shares
JOBS = "jobs"  # PGQueuer has a new job
ROUTES = "routes"  # a run with a place was handed to workers

PATIENCE_SECONDS = 60  # with a ledger that is away or busy
# Set by a queue's worker for its tasks: nobody is there to tell, and giving up would lose a reply that is paid for.
outlasts_outages = ContextVar("outlasts_outages", default=False)


def status_of(run: str) -> str:
    """The topic of a change in the run's status."""
    return f"{run} status"


def placeholders(values: Sized, first: int = 1) -> str:
    """`($1, $2, …)`, for `IN`."""
    return f"({', '.join(f'${number}' for number in range(first, first + len(values)))})"


def storable(values: Row) -> Row:
    return [clean(each) if isinstance(each, str) and ("\0" in each or not each.isascii()) else each for each in values]


class Tx(Protocol):
    """Any text can be a value: it is cleaned on its way in."""

    now: float  # the store's clock, which leases use, as of the last wait for a lock
    since: float  # when the store last came back: no worker could renew its lease before
    topics: set[str]  # announced once the transaction commits

    async def execute(self, sql: str, *values: object) -> None: ...

    async def many(self, sql: str, rows: Iterable[Row]) -> None: ...

    async def all(self, sql: str, *values: object) -> Sequence[Row]: ...

    async def one(self, sql: str, *values: object) -> Row | None: ...

    async def define(self, sql: str) -> None:
        """Run a migration's statement, so that text sorts by its bytes on either store."""

    async def has_table(self, name: str) -> bool: ...

    async def serialize(self, key: str) -> None:
        """Wait until no other transaction holds `key`, and hold it to the end of this one."""

    async def shut_out(self, *tables: str) -> None:
        """Wait for those who write to these tables, and let nobody else do so to the end of this transaction."""

    async def take_long(self) -> None:
        """Lift the time limits that catch a frozen process, for a migration."""

    async def offer(self, queue: str, place: str, run: str, seconds: float) -> int | None:
        """Have a worker of that route look at the run after `seconds`. Returns the job, if the store has jobs."""


class Changes:
    """Wakes those who wait for a topic. Watch first, then read, then wait: that way no commit is missed."""

    def __init__(self, on_watch: Callable[[], None] = lambda: None) -> None:
        self._on_watch = on_watch
        self._watched: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()

    def watch(self, topic: str) -> asyncio.Event:
        self._on_watch()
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
    """A transaction awaits nothing but its `Tx`, and may be run again after a rollback. It commits at most once."""

    changes: Changes
    tasks_at_work: int  # in this process, as its workers count them

    @property
    def is_away(self) -> bool:
        """Whether this process has lost the store, and is trying to get it back."""

    async def write(self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `work` in one durable transaction, which goes on if the caller is cancelled."""

    def start_write(
        self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """As `write`, for a caller that must learn how it ended even if it is cancelled. That one awaits a shield."""

    async def read(self, work: Callable[Concatenate[Tx, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `work` on one snapshot."""

    async def tidy(self) -> None:
        """Return the space of deleted rows to the disk."""

    async def close(self) -> None: ...
