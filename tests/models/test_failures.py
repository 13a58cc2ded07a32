import asyncio
import json
import time
import traceback
from contextlib import aclosing, closing
from email.utils import formatdate

import pytest
from support.conversations import CHAT, MESSAGES, RESPONSES, begin, failure, on_every_wire
from support.provider import Answer
from support.redis import free_port

from relevo.domain.usage import Tokens
from relevo.models import Models, failures, partial_reply
from relevo.models.providers import locate


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        *((Answer(status=status), "transient", str(status)) for status in (408, 409, 429, 500, 503, 529)),
        (Answer(status=400), "final", "The script refuses this request."),
        (Answer(status=401), "account", "OPENAI_API_KEY was refused (401). Set a valid key"),
        (Answer(status=403), "final", "OPENAI_API_KEY may not use"),
        (Answer(status=404), "final", "OPENAI_BASE_URL"),
        (Answer(status=307, headers={"Location": "/elsewhere"}), "final", "OPENAI_BASE_URL"),
        (Answer(status=402), "account", "out of credit"),
        (Answer(status=429, code="insufficient_quota"), "account", "out of credit"),
        (Answer(status=429, code="credit_balance_exhausted"), "account", "out of credit"),
        (Answer(status=429, code="project_spend_limit_exceeded"), "account", "out of credit"),
        (Answer(status=500, headers={"x-should-retry": "false"}), "final", "500"),
        (Answer(status=400, headers={"x-should-retry": "true"}), "transient", "400"),
        (Answer(status=400, code="context_length_exceeded"), "overflow", "too long"),
        (Answer(status=400, message="prompt is too long: 210000 tokens > 200000 maximum"), "overflow", "too long"),
        (Answer(status=400, message="request exceeds the available context size"), "overflow", "too long"),
        (Answer(status=413), "overflow", "too long"),
        (Answer(status=500, message="context deadline exceeded"), "transient", "unavailable"),
    ],
)
async def test_a_refusal_is_classified_tried_once_and_free(provider, models, answer, kind, words):
    provider.on("", answer)
    error = await failure(models, CHAT)
    assert (error.kind, error.billed, len(provider.requests)) == (kind, False, 1)
    assert words in str(error)


async def test_retry_after_is_read_in_every_form(provider, models):
    for headers, seconds in [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "1500"}, 1.5),
        ({"Retry-After": formatdate(time.time() + 600, usegmt=True)}, pytest.approx(600, abs=30)),
        ({"Retry-After": "-3"}, 0),
        ({"Retry-After": "inf"}, None),
        ({"Retry-After": "soon"}, None),
    ]:
        provider.on("", Answer(status=429, headers=headers))
        assert (await failure(models, CHAT)).retry_after == seconds


@on_every_wire
@pytest.mark.parametrize(
    "fault",
    [{"drop": True}, {"unfinished": True}, {"error": "overloaded_error"}, {"events": [b"data: {half\n\n"]}],
    ids=["dropped", "unfinished", "error-event", "not-json"],
)
async def test_half_a_reply_is_a_failed_call_that_may_be_billed(provider, models, model, fault):
    provider.on("", Answer("The first half and the second.", **fault))
    error = await failure(models, model)
    assert (error.kind, error.billed) == ("transient", True)


async def test_what_was_counted_before_a_break_is_reported(provider, models):
    provider.on("", Answer("Some text.", drop=True))
    assert (await failure(models, MESSAGES)).reported == Tokens(provider.requests[0].input_tokens, 1)


async def test_a_whole_reply_survives_a_break_after_its_end(provider, models):
    provider.on("", Answer(events=[{"choices": [{"delta": {"content": "All."}, "finish_reason": "stop"}]}], drop=True))
    reply = await begin(models, CHAT).send(100)
    assert (reply.text, reply.tokens) == ("All.", None)


@pytest.mark.parametrize(
    ("code", "kind", "billed"),
    [
        ("context_length_exceeded", "overflow", False),
        ("insufficient_quota", "account", False),
        ("rate_limit_exceeded", "transient", False),
        ("server_error", "transient", True),
    ],
)
async def test_a_refusal_can_come_inside_the_stream(provider, models, code, kind, billed):
    provider.on(
        "", Answer(events=[{"type": "response.failed", "response": {"error": {"code": code, "message": "No"}}}])
    )
    error = await failure(models, RESPONSES)
    assert (error.kind, error.billed) == (kind, billed)


@pytest.mark.parametrize("silence", [{"delay": 30}, {"stall": 30}])
async def test_a_silent_provider_times_out(provider, silence):
    provider.on("", Answer("Late.", **silence))
    async with aclosing(Models(provider.env, silence=0.1)) as models:
        error = await failure(models, CHAT)
    assert (error.kind, error.billed) == ("transient", True) and "nothing came for 0.1 s" in str(error)


async def test_an_unreachable_server_costs_nothing_and_is_named_without_its_password():
    host = f"127.0.0.1:{free_port()}"
    async with aclosing(Models({"OPENAI_BASE_URL": f"http://me:swordfish@{host}/v1"})) as models:
        error = await failure(models, CHAT)
    assert (error.kind, error.billed) == ("transient", False)
    assert host in str(error) and "OPENAI_BASE_URL" in str(error) and "swordfish" not in str(error)


async def test_a_web_page_in_place_of_a_stream_points_at_the_url(provider, models):
    provider.on("", Answer(events=[b"<html>Sign in</html>"], headers={"Content-Type": "text/html"}))
    error = await failure(models, CHAT)
    assert (error.kind, error.billed) == ("final", False) and "OPENAI_BASE_URL" in str(error)


@on_every_wire
@pytest.mark.parametrize("fault", [{"status": 400}, {"status": 401}, {"status": 500}, {"error": "api_error"}])
async def test_an_echoed_key_is_never_shown(provider, models, model, fault):
    def echo(request):
        key = request.headers["x-api-key"] or request.headers["Authorization"]
        assert "dummy" in key
        return Answer("Hi", message=f"{key} {'x' * 240} {key} \0\ud800", **fault)

    provider.on("", echo)
    shown = "".join(traceback.format_exception(await failure(models, model)))
    assert "sk-" not in shown and b"\0" not in shown.encode()


def refused(status, error):
    return failures.refusal(locate("openai/scripted", {}), status, {}, json.dumps(error))


def test_a_monthly_cap_is_the_accounts_and_no_rate_limit():
    said = {"type": "rate_limit_error", "message": "You will regain access on 2027-02-01 at 00:00 UTC."}
    error = refused(429, {"type": "error", "error": said | {"details": {"error_code": "enforced_spend_limit_reached"}}})
    assert error.kind == "account" and "2027-02-01" in str(error)
    assert refused(429, {"type": "error", "error": said | {"details": None}}).kind == "transient"


@pytest.mark.parametrize(("quota", "seconds"), [("RequestsPerMinutePerModel", 34.5), ("RequestsPerDayPerModel", 7200)])
def test_googles_details_give_the_wait_and_a_days_quota_lasts_until_its_midnight(monkeypatch, quota, seconds):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000 - 7200)  # 22:00 on 14 January in California
    details = [{"links": []}, {"violations": [{"quotaId": quota}]}, {"retryDelay": "34.5s"}]
    error = refused(429, [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}])
    assert (error.kind, error.retry_after) == ("transient", seconds)


@pytest.mark.parametrize("details", ["soon", [None, {"violations": 3, "retryDelay": {}}], [{"retryDelay": "infs"}]])
def test_details_of_any_other_shape_name_no_wait(details):
    assert refused(429, {"error": {"details": details}}).retry_after is None


@pytest.mark.parametrize(
    ("answer", "unanswered"),
    [(Answer(hang_up=True), True), (Answer(hang_up=True, delay=0.6), False), (Answer(events=[], drop=True), False)],
    ids=["at-once", "late", "after-headers"],
)
async def test_only_a_prompt_and_bare_hang_up_has_had_no_output(provider, models, monkeypatch, answer, unanswered):
    monkeypatch.setattr(failures, "HANG_UP_SECONDS", 0.5 if answer.delay else 2)
    provider.on("", answer)
    error = await failure(models, CHAT)
    assert (error.billed, error.unanswered) == (True, unanswered)


@pytest.mark.parametrize("beat", [b": PROCESSING\n\n", b'event: ping\ndata: {"type": "ping"}\n\n', b"data:\n\n", b" "])
async def test_a_stream_of_keep_alives_is_silent(beat):
    async def drip(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        with closing(writer):
            while not writer.is_closing():
                writer.write(beat)
                await asyncio.sleep(0.02)

    async with await asyncio.start_server(drip, "127.0.0.1", 0) as server:
        env = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
        async with aclosing(Models(env, silence=0.2)) as models, asyncio.timeout(10):
            error = await failure(models, MESSAGES)
    assert "nothing came for 0.2 s" in str(error) and error.billed and not error.unanswered


@pytest.mark.parametrize(
    ("model", "opening", "is_cut_at_once"),
    [
        (MESSAGES, {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"}}, False),
        (MESSAGES, {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use"}}, False),
        (MESSAGES, {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}, True),
        (RESPONSES, {"type": "response.output_item.added", "item": {"type": "reasoning"}}, False),
    ],
)
async def test_keep_alives_are_life_for_a_while_where_the_model_writes_unseen(
    monkeypatch, model, opening, is_cut_at_once
):
    async def drip(reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        writer.write(f"data: {json.dumps(opening)}\n\n".encode())
        with closing(writer):
            while not writer.is_closing():
                writer.write(b'data: {"type": "ping"}\n\n')
                await asyncio.sleep(0.02)

    monkeypatch.setattr(partial_reply, "UNSEEN_SECONDS", seconds := 100 if is_cut_at_once else 1)
    async with await asyncio.start_server(drip, "127.0.0.1", 0) as server:
        url, began = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", time.monotonic()
        env = {"ANTHROPIC_BASE_URL": url, "OPENAI_BASE_URL": url}
        async with aclosing(Models(env, silence=0.4)) as models, asyncio.timeout(20):
            assert "nothing came" in str(await failure(models, model))
    assert (time.monotonic() - began < seconds) == is_cut_at_once
