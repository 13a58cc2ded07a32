"""A task's only way to the ledger. What it notes is kept in memory, and committed with the next durable step."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, Concatenate

import msgspec
from msgspec.structs import replace

from relevo.domain.budget import Amount, Quote
from relevo.domain.errors import Stopping
from relevo.domain.messages import Earlier, Entry, Memo, Message, Observation, Prefix, Reply, Started, ToolResult, User
from relevo.domain.outages import Wait
from relevo.domain.plan import TaskSpec
from relevo.domain.results import Approval
from relevo.domain.runs import Claim, Note
from relevo.domain.secrets import Secrets
from relevo.domain.text import clean
from relevo.domain.usage import Usage
from relevo.domain.verdict import Part
from relevo.ledger import (
    Store,
    artifacts,
    budget,
    claims,
    delegation,
    outages,
    questions,
    sessions,
    steps,
    transcripts,
    views,
    workers,
)
from relevo.ledger.path_locks import Lock
from relevo.ledger.steps import Answer, Step
from relevo.ledger.store import FREED, SHARED_ROOM, P, T, Tx, wait_for

_NOTHING = Step()


class Journal:
    def __init__(self, store: Store, claim: Claim, secrets: Secrets) -> None:
        self._store, self.claim, self.secrets = store, claim, secrets
        self.entries: list[Entry] = []
        self.notes = claim.notes
        self.left: Amount | None = None  # for the task to spend, as the ledger last said, less its charges since
        self.stopping = asyncio.Event()  # set to have the task handed back at its next safe point
        self.on_leaving_slot: Callable[[], None] = lambda: None
        self._step = Step()
        self._last_write: asyncio.Future[Any] | None = None

    def safe(self, text: str) -> str:
        """`text` as it may be stored or sent."""
        return self.secrets.mask(clean(text))

    def masked(self, value: T) -> T:
        """A struct or a plain value, with every text in it made safe."""
        return msgspec.convert(self._all_safe(msgspec.to_builtins(value)), type(value))

    async def load(self) -> None:
        """Read what the task's earlier claims wrote."""
        self.entries += await self._store.read(transcripts.read, self.claim.run, self.claim.task)

    def add(self, entry: Entry) -> Entry:
        """Append to the transcript, and return the entry as it is stored."""
        entry = self._masked(entry)
        self.entries.append(entry)
        self._step.entries.append(entry)
        return entry

    def borrow(self, earlier: Earlier, messages: Sequence[Message]) -> None:
        """Append an earlier run's messages, of which only the reference is stored."""
        self.entries += messages
        self._step.entries.append(earlier)

    def memo(self, key: str) -> str | None:
        found = (entry.value for entry in reversed(self.entries) if isinstance(entry, Memo) and entry.key == key)
        return next(found, None)

    def event(self, type: str, **detail: object) -> None:
        safe = {key: self.safe(value) if isinstance(value, str) else value for key, value in detail.items()}
        self._step.events.append((type, safe))

    def charge(self, model: str, usage: Usage) -> None:
        self._step.charges.append((model, usage))
        if self.left is not None:
            self.left -= Amount.spent([usage])

    def settle(self, reservation: str) -> None:
        """End a reservation, after charging what it came to."""
        self._step.settled.append(reservation)

    def unlock(self, lock: Lock) -> None:
        self._step.unlock.append(lock.path)

    def take_notes(self) -> tuple[Note, ...]:
        """The waiting notes. They leave the ledger in the commit that records what was made of them."""
        notes, self.notes = self.notes, ()
        self._step.notes_read += len(notes)
        return notes

    async def flush(self) -> None:
        if self._step != _NOTHING:
            await self._commit(steps.record)
        elif self._last_write:
            await asyncio.shield(self._last_write)

    async def reserve(self, reservation: str, quote: Quote, *, heed_notes: bool = False) -> Answer:
        answer = await self._commit(steps.reserve, reservation, quote, heed_notes)
        self.notes, self.left = answer.notes or self.notes, answer.left
        return answer

    async def begin(self, lock: Lock | None, call_id: str | None = None) -> None:
        """Wait for the lock, and with it commit the intent to make a writing call."""
        started = None if call_id is None else Started(call_id)
        while True:
            self.heed_stop()
            freed = self._store.changes.watch(FREED)
            if await self._commit(steps.begin, lock, started):
                if started:
                    self.entries.append(started)
                return
            await wait_for(freed, 1)

    def heed_stop(self) -> None:
        if self.stopping.is_set():
            raise Stopping

    async def rest(self, seconds: float) -> None:
        await self.flush()
        await wait_for(self.stopping, seconds)
        self.heed_stop()

    async def save(self, name: str, text: str) -> str:
        """Keep an artifact, at an address that other agents cannot guess."""
        address = f"artifact:{name}-{secrets.token_hex(4)}"
        await self.save_at(address, text)
        return address

    async def save_at(self, address: str, text: str) -> None:
        await self._store.write(artifacts.save, self.claim, address, self.safe(text))

    async def save_image(self, address: str, data: str) -> None:
        """Unmasked: a mask in its base64 would only damage it."""
        await self._store.write(artifacts.save, self.claim, address, data)

    async def read(self, address: str) -> str | None:
        return await self._store.read(artifacts.read, self.claim.run, address)

    async def ask(self, key: str, asked: str | Approval, options: tuple[str, ...]) -> str | None:
        """The answer to the question that `key` names within the task, if it has come."""
        await self.flush()
        return await self._store.write(questions.ask, self.claim, key, self.masked(asked), self.masked(options))

    async def delegate(self, batch: str, specs: Sequence[TaskSpec], last_call: Amount, reports: Amount) -> None:
        await self._store.write(delegation.delegate, self.claim, batch, specs, last_call, reports)

    async def parts(self, names: Iterable[str] | None = None) -> list[Part]:
        """The named tasks of the run, or all of them with the root first."""
        return await self._store.read(views.parts, self.claim.run, names)

    async def has_dependents(self) -> bool:
        return await self._store.read(views.has_dependents, self.claim.run, self.claim.task)

    async def earlier_run(self, run: str) -> sessions.EarlierRun:
        return await self._store.read(sessions.earlier_run, run)

    async def earlier_transcript(self, run: str) -> list[Entry]:
        """That of the task of this name in an earlier run."""
        return await self._store.read(transcripts.read, run, self.claim.task)

    async def undone(self) -> set[tuple[str, bytes]]:
        return await self._store.read(sessions.undone, self.claim.run)

    async def room(self) -> Amount:
        """What the task may spend once the calls in flight have been settled."""
        self.left = (await self._store.read(budget.room, self.claim)).soon
        return self.left

    async def standing(self, provider: str) -> outages.Standing:
        return await self._store.read(outages.standing, self.claim, provider)

    async def take_probe(self, provider: str, seconds: float) -> bool:
        return await self._store.write(outages.take_probe, self.claim, provider, seconds)

    async def end_outage(self, provider: str) -> None:
        """Say that the provider answers again, so that all who wait for it go on."""
        await self._store.write(outages.end, provider)

    async def report_outage(self, provider: str, reason: str, reset: float | None, first_seconds: float) -> bool:
        await self.flush()  # with it, any reply that shows the address to be right
        return await self._store.write(outages.report, self.claim, provider, reason, reset, first_seconds)

    async def join_outage(self, provider: str) -> Wait | None:
        return await self._store.write(outages.join, self.claim, provider)

    async def halt_run(self, reason: str) -> None:
        await self._store.write(outages.halt, self.claim, self.safe(reason))

    async def leave_slot(self) -> None:
        await self._store.write(claims.leave_slot, self.claim)
        self.on_leaving_slot()

    async def holds_claim(self) -> bool:
        claim = self.claim
        return (claim.run, claim.task, claim.number) in await self._store.read(workers.held, claim.worker)

    def next_event(self) -> asyncio.Event:
        """Set when the run next records something."""
        return self._store.changes.watch(self.claim.run)

    def next_shared_room(self) -> asyncio.Event:
        """Set when any run next gives back some of a ceiling that it shares."""
        return self._store.changes.watch(SHARED_ROOM)

    async def _commit(
        self, work: Callable[Concatenate[Tx, Claim, Step, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Steps reach the ledger whole and in order, even when the task is cancelled while one is on its way."""
        step, self._step = self._step, Step()
        previous = self._last_write

        write = partial(self._store.start_write, work, self.claim, step, *args, **kwargs)
        if previous and (not previous.done() or previous.cancelled() or previous.exception()):
            writing: asyncio.Future[T] = asyncio.create_task(_after(previous, write))
        else:
            writing = write()
        self._last_write = writing
        return await asyncio.shield(writing)

    def _all_safe(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self._all_safe(each) for key, each in value.items()}
        if isinstance(value, (list, tuple)):
            return [self._all_safe(each) for each in value]
        return self.safe(value) if isinstance(value, str) else value

    def _masked(self, entry: Entry) -> Entry:
        safe = self.safe
        match entry:
            case User():
                return replace(entry, text=safe(entry.text))
            case Reply():
                calls = tuple(replace(call, arguments=safe(call.arguments)) for call in entry.calls)
                return replace(entry, text=safe(entry.text), calls=calls)
            case ToolResult():
                observed = tuple(Observation(each.kind, safe(each.subject), each.detail) for each in entry.observed)
                return replace(entry, text=safe(entry.text), observed=observed)
            case Prefix():
                return replace(entry, system=safe(entry.system), summary=safe(entry.summary))
            case Memo() | Started():
                return entry


async def _after(previous: asyncio.Future[Any], write: Callable[[], Awaitable[T]]) -> T:
    """A step that follows one that failed fails too."""
    await previous
    return await write()
