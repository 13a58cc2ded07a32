"""Sending spans by OTLP, with ids that every process can work out from the run's own."""

import hashlib
import logging
import threading
from collections.abc import Mapping
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.util.re import parse_env_headers

from relevo.domain.threads import in_own_thread

CLOSING_SECONDS = 3
Attributes = Mapping[str, str | int | float | bool | tuple[str, ...] | None]

_exporter_log = logging.getLogger(OTLPSpanExporter.__module__)


def derived(*names: object, size: int = 8) -> int:
    return int.from_bytes(hashlib.sha256("/".join(map(str, names)).encode()).digest()[:size])


class _Ids(RandomIdGenerator):
    """The SDK takes ids only from a generator, so they are put here just before a span starts."""

    trace_id: int = 0
    span_id: int | None = None

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id or super().generate_span_id()


class Exporter:
    """Has a provider of its own, so that a program's own tracing is left as it is."""

    def __init__(self, env: Mapping[str, str]) -> None:
        base = env.get("OTEL_EXPORTER_OTLP_ENDPOINT") or "http://localhost:4318"
        endpoint = env.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or f"{base.rstrip('/')}/v1/traces"
        headers = env.get("OTEL_EXPORTER_OTLP_TRACES_HEADERS") or env.get("OTEL_EXPORTER_OTLP_HEADERS", "")
        exporter = OTLPSpanExporter(endpoint, headers=parse_env_headers(headers, liberal=True))
        named = "service.name=" in env.get("OTEL_RESOURCE_ATTRIBUTES", "")
        service = env.get("OTEL_SERVICE_NAME") or (None if named else "relevo")
        resource = Resource.create({"service.name": service} if service else {})
        self._ids = _Ids()
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False, id_generator=self._ids)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("relevo", version("relevo"))
        self._warned, self._settled = False, threading.Event()
        _exporter_log.addFilter(self._on_failure)

    def start(
        self,
        run: str,
        name: str,
        attributes: Attributes,
        *,
        parent: int | None,
        id: int | None = None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
        at: float | None = None,
    ) -> trace.Span:
        self._ids.trace_id, self._ids.span_id = (trace_id := derived(run, size=16)), id
        context = Context()
        if parent is not None:  # sampling goes by the trace's id, so every process decides alike
            sampled = (
                self._provider.sampler.should_sample(context, trace_id, name).decision == Decision.RECORD_AND_SAMPLE
            )
            above = trace.SpanContext(trace_id, parent, is_remote=False, trace_flags=trace.TraceFlags(sampled))
            context = trace.set_span_in_context(trace.NonRecordingSpan(above), context)
        span = self._tracer.start_span(name, context, kind, start_time=_nanoseconds(at))
        describe(span, attributes)
        return span

    async def close(self) -> None:
        """Send what is left, but give up at the first failure, or after a moment's silence."""
        self._settled.clear()
        threading.Thread(target=self._shut_down, name="relevo-telemetry", daemon=True).start()
        if not await in_own_thread(self._settled.wait, CLOSING_SECONDS):
            self._warn()

    def _shut_down(self) -> None:
        self._provider.shutdown()
        _exporter_log.removeFilter(self._on_failure)
        self._settled.set()

    def _on_failure(self, record: logging.LogRecord) -> bool:
        """The exporter would report each try of each batch."""
        if record.levelno >= logging.WARNING:
            self._warn()
            self._settled.set()
        return record.levelno < logging.WARNING

    def _warn(self) -> None:
        if not self._warned:
            fix = "Check OTEL_EXPORTER_OTLP_ENDPOINT (OTLP over HTTP, usually port 4318) and its headers."
            logging.getLogger("relevo").warning("The collector is not taking traces, so some may be lost. %s", fix)
        self._warned = True


def describe(span: trace.Span, attributes: Attributes) -> None:
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})


def finish(span: trace.Span, error_type: str | None, message: str | None = None, at: float | None = None) -> None:
    if error_type:
        span.set_attribute("error.type", error_type)
        span.set_status(trace.StatusCode.ERROR, message)
    span.end(_nanoseconds(at))


def _nanoseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(seconds * 1e9)
