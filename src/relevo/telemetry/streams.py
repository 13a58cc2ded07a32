"""Passing each run's text to those in this process who listen to that run."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from relevo.domain.results import Text
from relevo.domain.runs import Claim
from relevo.domain.watcher import SpanKind, Watcher


class Streams(Watcher):
    """It stands in front of the process's other watchers."""

    def __init__(self, others: Watcher) -> None:
        self._others = others
        self._listeners: dict[str, list[Callable[[Text], None]]] = {}

    @contextmanager
    def listening(self, run: str, hear: Callable[[Text], None]) -> Iterator[None]:
        (listeners := self._listeners.setdefault(run, [])).append(hear)
        try:
            yield
        finally:
            listeners.remove(hear)
            if not listeners:
                del self._listeners[run]

    def text(self, run: str, task: str, piece: str) -> None:
        self._others.text(run, task, piece)
        for hear in self._listeners.get(run, ()):
            hear(Text(task, piece))

    def span(self, kind: SpanKind, name: str, claim: Claim) -> AbstractContextManager[dict[str, object]]:
        return self._others.span(kind, name, claim)

    async def changed(self, run: str) -> None:
        await self._others.changed(run)

    async def aclose(self) -> None:
        await self._others.aclose()
