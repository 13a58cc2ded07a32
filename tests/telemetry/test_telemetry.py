"""Spans, as a receiver of OTLP's protobuf gets them."""

import asyncio
import socket
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.provider import Answer, call
from support.site import delegate, eventually, task

from relevo.domain.watcher import Watcher

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        assert (self.path, self.headers["x-team"]) == ("/v1/traces", "birds")
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        for span in (span for each in request.resource_spans for scope in each.scope_spans for span in scope.spans):
            told = {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}
            self.server.spans.append(SimpleNamespace(raw=span, name=span.name, told=told, failed=span.status.code == 2))
        self.send_response_only(200)
        self.end_headers()


@pytest.fixture
def spans(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        site.env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-team=birds"
        yield server.spans
        server.shutdown()


def of(spans, operation):
    return [span for span in spans if span.told["gen_ai.operation.name"] == operation]


def parents(spans):
    """Each span with its parent, once it is seen that they form one tree."""
    by_id = {span.raw.span_id: span for span in spans}
    assert len(by_id) == len(spans) and len({span.raw.trace_id for span in spans}) == 1
    assert [span.name for span in spans if not span.raw.parent_span_id] == ["invoke_workflow relevo"]
    return [(span, by_id[span.raw.parent_span_id]) for span in spans if span.raw.parent_span_id]


async def test_a_run_is_one_trace_across_two_workers_one_of_which_is_killed(fleet, provider, spans):
    fleet.configure('[models."openai/scripted"]\ninput_price = 1.0\noutput_price = 4.0')
    fleet.env["OTEL_BSP_SCHEDULE_DELAY"] = "20"
    provider.on("[root]", delegate(task("look")), "Done.")
    provider.on("[look]", call("list_files"), lambda request: Answer("Seen.", delay=60 * (request.number == 2)))
    async with fleet.relevo() as relevo:
        run, first = await relevo.start("[root]", detach=True), fleet.spawn("worker")
        await eventually(lambda: len(provider.requests) == 3 and "execute_tool list_files" in str(spans))
        first.kill()
        fleet.spawn("worker")
        result = await run.result()
        await eventually(lambda: of(spans, "invoke_workflow"))

    for span, parent in parents(spans):
        if span in of(spans, "invoke_agent"):
            assert parent.name == "invoke_workflow relevo"
        else:
            assert parent in of(spans, "invoke_agent")
            assert all(span.told[key] == parent.told[key] for key in ("relevo.task", "relevo.attempt", "relevo.worker"))
    calls, answered = of(spans, "chat"), [request for request in provider.requests if request.number != 2]
    assert len({span.told["relevo.worker"] for span in calls}) == 2
    assert [span.told["relevo.role"] for span in calls] == ["root", "researcher", "researcher", "root"]
    for span, request in zip(calls, answered, strict=True):
        assert (span.name, span.told["gen_ai.provider.name"]) == ("chat scripted", "openai")
        assert span.told["gen_ai.usage.input_tokens"] == request.input_tokens
        assert span.told["gen_ai.usage.output_tokens"] == request.output_tokens
        assert span.told["relevo.cost_usd"] == pytest.approx((request.input_tokens + 4 * request.output_tokens) / 1e6)
    assert [span.told["error.type"] for span in spans if span.failed] == ["lease-expired"]
    assert of(spans, "invoke_workflow")[0].told["relevo.total.cost_usd"] == result.usage.cost_usd


async def test_each_end_of_a_run_is_told_once_and_a_failure_is_an_error(site, provider, spans):
    provider.on("[root]", lambda request: Answer(status=401) if request.number == 0 else "Done.")
    async with site.relevo() as relevo:
        run = await relevo.start("[root]")
        await run.result()
        await run.cancel()
        await (await run.retry()).result()
        await run.cancel()
    assert parents(spans)
    assert [span.told["relevo.status"] for span in of(spans, "invoke_workflow")] == ["failed", "complete"]
    assert {span.told["error.type"] for span in spans if span.failed} == {"ModelError", "failed"}


@pytest.mark.parametrize("capture", ["", "true"])
async def test_text_is_sent_only_when_asked_for_and_secrets_never(site, provider, spans, capture):
    site.env[CAPTURE] = capture
    key = site.env["OPENAI_API_KEY"]
    provider.on("[root]", call("read_file", path=f"puffin-{key}"), f"A gannet, {key}.")
    await site.run(f"[root] Find the albatross. {key}")
    sent = str([span.raw for span in spans])
    assert [word in sent for word in ("albatross", "puffin", "gannet")] == [bool(capture)] * 3
    assert "execute_tool read_file" in sent and key not in sent


async def test_a_callers_own_watcher_sees_the_same(site, provider, spans):
    class Own(Watcher):
        def span(self, kind, name, claim):
            self.last = super().span(kind, name, claim)
            return self.last

    provider.on("[root]", "Done.")
    async with site.relevo(watcher=(own := Own())) as relevo:
        await relevo.run("[root]")
    assert own.last.enter_result["usage"].total_tokens == provider.billed and len(spans) == 3


async def test_a_run_that_is_not_sampled_sends_nothing(site, provider, spans, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0")
    provider.on("[root]", "Done.")
    assert (await site.run()).status == "complete" and spans == []


@pytest.mark.parametrize("silent", [False, True], ids=["refusing", "silent"])
async def test_a_dead_collector_is_named_once_and_not_waited_for(site, provider, silent):
    provider.on("[root]", "Done.")
    with socket.socket() as collector:
        collector.bind(("127.0.0.1", 0))
        if silent:
            collector.listen()
        site.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.getsockname()[1]}"
        site.env["OTEL_EXPORTER_OTLP_TIMEOUT"], began = "100", time.monotonic()
        done = await asyncio.to_thread(site.cli, "run", "[root]")
    assert done.stdout.strip() == "Done." and done.stderr.count("collector") == 1
    assert time.monotonic() - began < 20


def test_nothing_is_imported_unless_asked_for_and_a_missing_extra_is_said_once(site, provider):
    provider.on("[root]", "Done.")
    script = (
        "import sys; sys.modules['opentelemetry'] = None; from relevo import Relevo\n"
        "print(*(Relevo().run_sync('[root]').status for _ in range(2)), 'relevo.telemetry.spans' in sys.modules)"
    )
    assert site.spawn("-c", script, program=(sys.executable,)).communicate() == ("complete complete False\n", "")
    site.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = provider.url
    printed, said = site.spawn("-c", script, program=(sys.executable,)).communicate()
    assert printed.startswith("complete complete") and said.count("`server` extra") == 1
