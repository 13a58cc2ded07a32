"""A task's pen on the ledger. What it notes is committed together, with the next thing that must be durable."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Concatenate

from msgspec.structs import replace

from relevo.domain.budget import Quote
from relevo.domain.errors import Stopping
from relevo.domain.messages import Earlier, Entry, Memo, Message, Observation, Prefix, Reply, Started, ToolResult, User
from relevo.domain.runs import Claim, Note
from relevo.domain.secrets import Secrets
from relevo.domain.text import clean
from relevo.domain.usage import Usage
from relevo.ledger import Store, artifacts, steps
from relevo.ledger.path_locks import Lock
from relevo.ledger.steps import Answer, Step
from relevo.ledger.store import FREED, P, T, Tx, wait_for


class Journal:
    def __init__(self, store: Store, claim: Claim, secrets: Secrets) -> None:
        self.store, self.claim, self.secrets = store, claim, secrets
        self.entries: list[Entry] = []
        self.notes = claim.notes
        self.stopping = asyncio.Event()  # set to have the task handed back at its next safe point
        self._step = Step()
        self._last_write: asyncio.Task[Any] | None = None

    def safe(self, text: str) -> str:
        """`text` as it may be stored or sent."""
        return self.secrets.mask(clean(text))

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

    def settle(self) -> None:
        """End the open reservation, after charging what it came to."""
        self._step.settled = True

    def unlock(self, lock: Lock) -> None:
        self._step.unlock.append(lock.path)

    def take_notes(self) -> tuple[Note, ...]:
        """The waiting notes. They leave the ledger in the commit that records what was made of them."""
        notes, self.notes = self.notes, ()
        self._step.notes_read += len(notes)
        return notes

    async def flush(self) -> None:
        if self._step != Step():
            await self._commit(steps.record)
        elif self._last_write:
            await asyncio.shield(self._last_write)

    async def reserve(self, quote: Quote, *, heed_notes: bool = False) -> Answer:
        answer = await self._commit(steps.reserve, quote, heed_notes)
        self.notes = answer.notes or self.notes
        return answer

    async def begin(self, lock: Lock | None, call_id: str | None = None) -> None:
        """Wait for the lock, and with it commit the intent to make a writing call."""
        started = None if call_id is None else Started(call_id)
        while True:
            self.heed_stop()
            freed = self.store.changes.watch(FREED)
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
        await self.store.write(artifacts.save, self.claim, address, self.safe(text))
        return address

    async def read(self, address: str) -> str | None:
        return await self.store.read(artifacts.read, self.claim.run, address)

    async def _commit(
        self, work: Callable[Concatenate[Tx, Claim, Step, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Steps reach the ledger whole and in order, even when the task is cancelled while one is on its way."""
        step, self._step = self._step, Step()
        previous = self._last_write

        async def write() -> T:
            if previous:
                await previous
            return await self.store.write(work, self.claim, step, *args, **kwargs)

        self._last_write = writing = asyncio.create_task(write())
        return await asyncio.shield(writing)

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
