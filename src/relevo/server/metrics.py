"""`/metrics`. It is read from the ledger, so it covers every worker and outlives a restart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from relevo.domain.overview import Queue, Serving
from relevo.server.routes import Within
from relevo.server.wire import route

OF_QUEUES = (
    ("ready", "queue_ready_tasks", "Tasks that are ready to be claimed."),
    ("running", "queue_running_tasks", "Tasks that are being worked on."),
    ("oldest_seconds", "queue_oldest_seconds", "How long the run at the head of the queue has waited for a worker."),
    ("workers", "queue_workers", "Live workers that serve the queue."),
)
OF_SETBACKS = (
    ("lease_expiries", "Tasks taken from a lost worker."),
    ("task_retries", "Attempts that failed and were made again."),
    ("model_retries", "Model calls that failed and were made again."),
)
OF_MODELS = (
    ("model_calls", "Model calls that were charged."),
    ("input_tokens", "Input tokens, cached ones included."),
    ("output_tokens", "Output tokens."),
    ("cached_tokens", "Input tokens read from the provider's cache."),
    ("unconfirmed_tokens", "Tokens charged without the provider's word."),
    ("cost_usd", "Cost in US dollars. A model with no known price has no sample."),
)

router = APIRouter()


@dataclass
class _Snapshot(Collector):
    workers: Sequence[Serving]
    queues: Sequence[Queue]
    counts: Mapping[str, Mapping[str, float | None]]  # by model, then by name

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("relevo_workers", "Live workers.", len(self.workers))
        for field, name, meaning in OF_QUEUES:
            gauge = GaugeMetricFamily(f"relevo_{name}", meaning, labels=["queue"])
            for queue in self.queues:
                gauge.add_metric([queue.name], getattr(queue, field))
            yield gauge
        for name, meaning in OF_SETBACKS:
            yield CounterMetricFamily(f"relevo_{name}", meaning, self.counts.get("", {}).get(name) or 0)
        for name, meaning in OF_MODELS:
            counter = CounterMetricFamily(f"relevo_{name}", meaning, labels=["model"])
            for model, counts in self.counts.items():
                if model and (count := counts[name]) is not None:
                    counter.add_metric([model], count)
            yield counter


@router.get("/metrics", **route())
async def metrics(scope: Within) -> Response:
    """Queues, setbacks, tokens and cost, as text for Prometheus."""
    snapshot = _Snapshot(*await scope.relevo.fleet(), await scope.counters())
    return Response(generate_latest(snapshot), media_type=CONTENT_TYPE_LATEST)
