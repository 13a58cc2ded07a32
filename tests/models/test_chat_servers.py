"""The ways in which servers that speak Chat Completions differ."""

import asyncio
import threading

import pytest
from support.conversations import CHAT, begin
from support.provider import Answer

from relevo.domain.messages import Reply, ToolCall, ToolResult
from relevo.domain.usage import Tokens


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def piece(arguments, **fields):
    return chunk(tool_calls=[{"function": {"name": "read_file", "arguments": arguments}, **fields}])


@pytest.mark.parametrize(
    "pieces",
    [
        [piece('{"n": 1}'), piece('{"n": 2}')],
        [piece('{"n": 1}', index=0, id="a"), piece('{"n": 2}', index=0, id="b")],
        [piece({"n": 1}, index=0), piece({"n": 2}, index=1)],
        [piece('{"n"', index=0, id="a"), piece('{"n": 2}', index=1, id="b"), piece(": 1}", index=0, id="a")],
    ],
    ids=["no-index", "one-index", "objects", "interleaved"],
)
async def test_calls_are_put_together_however_they_are_streamed(provider, models, pieces):
    provider.on("", Answer(events=[b": keep-alive\n\n", *pieces, chunk("stop")]))
    reply = await begin(models, CHAT).send(100)
    assert [(call.name, call.arguments) for call in reply.calls] == [("read_file", f'{{"n": {n}}}') for n in (1, 2)]


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        ({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 40}, Tokens(10, 30)),
        ({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}, None),
    ],
    ids=["unlisted-thinking", "zeros"],
)
async def test_usage_in_every_chunk_is_counted_once(provider, models, usage, tokens):
    provider.on("", Answer(events=[chunk(content="Hi") | {"usage": usage}, chunk("stop") | {"usage": usage}]))
    assert (await begin(models, CHAT).send(100)).tokens == tokens


async def test_streamed_reasoning_goes_back_whole(provider, models):
    details = [{"text": "One "}, {"text": "two."}, {"signature": "s"}]
    events = [chunk(reasoning_content="r", reasoning_details=[{"type": "t", "index": 0} | part]) for part in details]
    provider.on("", Answer(events=[*events, piece("{}", id="a"), chunk("tool_calls")]), "Done.")
    model = "openrouter/anthropic/claude-sonnet-5.6"
    await begin(models, model, await begin(models, model).send(100), ToolResult("a", "ok")).send(100)
    body = provider.requests[-1].body
    assert body["messages"][2]["reasoning_details"] == [{"type": "t", "index": 0, "text": "One two.", "signature": "s"}]
    assert body["messages"][2]["reasoning_content"] == "rrr" and body["cache_control"] == {"type": "ephemeral"}


async def test_gemini_is_told_to_accept_calls_that_it_did_not_sign(provider, models):
    provider.on("", "Done.")
    await begin(models, "gemini/x", Reply(CHAT, calls=(ToolCall("a", "f", "{}"),)), ToolResult("a", "ok")).send(100)
    (sent,) = provider.requests[0].body["messages"][2]["tool_calls"]
    assert sent["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}


@pytest.mark.parametrize(
    ("model", "field"),
    [("openai/gpt-6-luna", "max_output_tokens"), ("openai/gpt-oss:20b", "max_tokens"), ("ollama/x", "max_tokens")],
)
async def test_the_output_cap_goes_in_the_field_that_the_server_obeys(provider, models, model, field):
    provider.on("", "Done.")
    await begin(models, model).send(100)
    assert [name for name in provider.requests[0].body if name.startswith("max_")] == [field]


async def test_streams_do_not_queue_for_connections(provider, models):
    together = threading.Barrier(150, timeout=60)
    provider.on("", lambda _: str(together.wait()))
    replies = await asyncio.gather(*(begin(models, CHAT).send(100) for _ in range(150)))
    assert len({reply.text for reply in replies}) == provider.peak == 150


async def test_a_connection_to_llama_cpp_is_not_used_twice(provider, models):
    provider.on("", Answer("Done.", headers={"Server": "llama.cpp"}))
    for _ in range(2):
        await begin(models, CHAT).send(100)
    assert provider.connections == 2
