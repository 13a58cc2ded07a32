"""Watching work as it happens. Nothing here is stored: the ledger's events are the record."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal

from relevo.domain.runs import Claim

SpanKind = Literal["task", "model", "tool"]


class Watcher:
    """Override what you need. Methods are called on the event loop, and must return at once."""

    def text(self, run: str, task: str, piece: str) -> None:
        """A piece of a model's reply, as it streams. An empty one starts a new reply."""

    def span(self, kind: SpanKind, name: str, claim: Claim) -> AbstractContextManager[dict[str, object]]:
        """Surrounds an attempt, a model call or a tool call. The work adds what it learns to the dictionary."""
        return nullcontext({})

    async def changed(self, run: str) -> None:
        """This process has ended a claim of the run, or cancelled in it: the run may have ended."""

    async def aclose(self) -> None:
        """The process is done with its runs."""
