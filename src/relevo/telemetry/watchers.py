"""Who watches this process's work: the caller's own watcher, Redis for live text, and OpenTelemetry."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

from relevo.domain.errors import needs_extra
from relevo.domain.runs import Claim
from relevo.domain.watcher import SpanKind, Watcher
from relevo.ledger import Store
from relevo.settings import Settings
from relevo.telemetry.live_text import Publisher


def watching(settings: Settings, env: Mapping[str, str], store: Store, own: Watcher | None) -> Watcher:
    publisher = Publisher(settings.redis_url) if settings.redis_url else None
    watchers = [each for each in (own, publisher, _telemetry(env, store)) if each]
    return _Several(watchers) if len(watchers) > 1 else next(iter(watchers), Watcher())


class _Several(Watcher):
    def __init__(self, watchers: Sequence[Watcher]) -> None:
        self._watchers = watchers

    def text(self, run: str, task: str, piece: str) -> None:
        for watcher in self._watchers:
            watcher.text(run, task, piece)

    @contextmanager
    def span(self, kind: SpanKind, name: str, claim: Claim) -> Iterator[dict[str, object]]:
        seen: dict[str, object] = {}
        with ExitStack() as stack:
            copies = [stack.enter_context(watcher.span(kind, name, claim)) for watcher in self._watchers]
            try:
                yield seen
            finally:
                for copy in copies:
                    copy.update(seen)

    async def changed(self, run: str) -> None:
        for watcher in self._watchers:
            await watcher.changed(run)

    async def aclose(self) -> None:
        for watcher in self._watchers:
            await watcher.aclose()


def _telemetry(env: Mapping[str, str], store: Store) -> Watcher | None:
    def setting(name: str) -> str:
        return env.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or env.get(f"OTEL_EXPORTER_OTLP_{name}", "")

    exporter = env.get("OTEL_TRACES_EXPORTER", "").lower()
    wanted = "otlp" in exporter if exporter else setting("ENDPOINT")
    if not wanted or env.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    if setting("PROTOCOL") == "grpc":
        _say_once("No traces are sent: Relevo does not speak gRPC. Use http/protobuf, usually on port 4318.")
        return None
    try:
        from relevo.telemetry.spans import Telemetry

        return Telemetry(env, store)
    except ModuleNotFoundError:
        _say_once(f"No traces are sent. {needs_extra('Tracing', 'server')}")
    except ValueError as error:
        _say_once(f"No traces are sent. Check the OTEL_ variables: {error}")
    return None


@cache
def _say_once(message: str) -> None:
    logging.getLogger("relevo").warning(message)
