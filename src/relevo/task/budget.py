"""A task's side of the budget: every model call is reserved before it is sent, and settled afterwards."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import Struct
from msgspec.structs import replace

from relevo.domain.budget import Amount, Call, Quote
from relevo.domain.errors import LimitReached, ModelError, Stopping
from relevo.domain.usage import ModelFacts, Tokens, Usage
from relevo.ledger.store import wait_for
from relevo.task.journal import Journal

# All in tokens.
FRAMING = 512  # that a provider may add to what we send
USEFUL_OUTPUT = 1000  # a smaller cap buys only a cut-off reply
THRIFTY_OUTPUT = 500  # good enough in a job's first turns
ASIDE_OUTPUT = 4000  # for a summary
LAST_OUTPUT, LEAST_LAST_OUTPUT, MOST_LAST_OUTPUT = 2000, 300, 8000
GROWTH = 2000  # that the history may gain before the last call


class NotesWaiting(Exception):
    """Someone has a message for this agent, to be read before its next call."""


class Reservation(Struct):
    call: Call  # with the output cap that the budget pays for
    usage: Usage | None  # what will be charged: all of the call, until it is known what it used

    def used(self, tokens: Tokens, facts: ModelFacts) -> None:
        self.usage = Usage.of(tokens, facts.cost(tokens))

    def failed(self, error: ModelError) -> None:
        if error.unanswered:
            self.usage = replace(self.call, output=0).unconfirmed()
        elif error.billed:
            self.broke_off(error.reported)
        else:
            self.refused()

    def broke_off(self, reported: Tokens | None) -> None:
        self.usage = self.call.unconfirmed(reported)

    def refused(self) -> None:
        """The provider did not serve the call, so it costs nothing."""
        self.usage = None


@asynccontextmanager
async def reserved(journal: Journal, quote: Quote, *, heed_notes: bool = False) -> AsyncIterator[Reservation]:
    """Surround one call. Waits while only other calls are in its way, and raises LimitReached if a limit is.

    The settlement is committed with the caller's next step, so that a reply is never paid for and not kept.
    """
    name, reservation = secrets.token_hex(4), None
    try:
        call = await _reserve(journal, name, quote, heed_notes)
        reservation = Reservation(call, call.unconfirmed())
        yield reservation
    finally:  # also if it was cancelled while the ledger was making the reservation
        if reservation and reservation.usage:
            journal.charge(reservation.call.model, reservation.usage)
        journal.settle(name)


def last_call_hold(model: str, facts: ModelFacts, history: int) -> Amount:
    """What to hold back, so that an agent whose history has this many tokens can still give its answer."""
    return Call.to(model, facts, history + FRAMING + GROWTH, min(LAST_OUTPUT, facts.max_output)).amount


async def _reserve(journal: Journal, name: str, quote: Quote, heed_notes: bool) -> Call:
    shared = False
    while True:
        journal.heed_stop()
        settled = journal.next_shared_room() if shared else journal.next_event()
        answer = await journal.reserve(name, quote, heed_notes=heed_notes)
        if answer.call:
            return answer.call
        if answer.paused:
            raise Stopping
        if answer.notes:
            raise NotesWaiting
        if answer.exhausted:
            raise LimitReached(answer.exhausted)
        if shared == answer.shared:
            await wait_for(settled, 0.5)
        shared = answer.shared
