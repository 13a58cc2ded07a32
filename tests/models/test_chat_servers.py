"""The ways in which servers that speak Chat Completions differ."""

import asyncio
import threading

import pytest
from support.conversations import CHAT, begin, failure
from support.provider import Answer

from relevo.domain.messages import Reply, ToolCall, ToolResult, User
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


USAGE = {"prompt_tokens": 10, "completion_tokens": 5}


@pytest.mark.parametrize(
    "events",
    [
        [chunk(content="Hi."), chunk("stop") | {"x_groq": {"usage": USAGE}}],
        [chunk(content="Hi."), {"usage": USAGE}, b"data: [DONE]\n\n"],
        [chunk(content=[{"type": "thinking"}, {"type": "text", "text": "Hi."}]), chunk("stop") | {"usage": USAGE}],
        [*(chunk(content=letter) for letter in "\n<think>Hm </t</think>\n\nHi."), chunk("stop") | {"usage": USAGE}],
    ],
    ids=["x_groq", "no-finish-reason", "parts", "think-tags"],
)
async def test_other_servers_streams_are_read(provider, models, events):
    provider.on("", Answer(events=events))
    shown = []
    reply = await begin(models, CHAT).send(100, on_text=shown.append)
    assert (reply.text, "".join(shown), reply.stop, reply.tokens) == ("Hi.", "Hi.", "end", Tokens(10, 5))


@pytest.mark.parametrize("text", ["<thi", " <b>a</b>", "Use <think>a</think> tags."])
async def test_text_that_only_looks_like_thinking_is_kept(provider, models, text):
    provider.on("", Answer(events=[*(chunk(content=letter) for letter in text), chunk("stop")]))
    assert (await begin(models, CHAT).send(100)).text == text


async def test_a_stream_with_no_finish_reason_that_fills_its_cap_is_cut(provider, models):
    provider.on("", Answer(events=[chunk(content="Hi"), {"usage": USAGE}, b"data: [DONE]\n\n"]))
    assert (await begin(models, CHAT).send(5)).stop == "cut"


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_goes_back_in_the_field_that_it_came_in(provider, models, field):
    provider.on("", Answer(events=[chunk(**{field: "Hm."}, content="Hi."), chunk("stop")]))
    await begin(models, CHAT, await begin(models, CHAT).send(100), User("Again.")).send(100)
    assert provider.requests[1].body["messages"][2] == {"role": "assistant", "content": "Hi.", field: "Hm."}


async def test_deepseek_gets_reasoning_on_a_turn_that_has_none(provider, models):
    provider.on("", "Done.")
    earlier = Reply("", calls=(ToolCall("a", "read_file", "{}"),)), ToolResult("a", "x")
    await begin(models, "openai/deepseek-v4", *earlier).send(100)
    assert provider.requests[0].body["messages"][2]["reasoning_content"] == ""


async def test_openrouter_is_held_to_our_price_and_charges_its_own(site, provider):
    model, site.env["OPENROUTER_BASE_URL"] = "openrouter/a/b", f"{provider.url}/v1"
    site.configure(f'[models."{model}"]\ninput_price = 2.0\noutput_price = 10.0')
    provider.on("", Answer(events=[chunk("stop", content="Hi.") | {"usage": USAGE | {"cost": 0.00003}}]))
    first = await site.run(model=model)
    follow_up = await site.run(model=model, session=first.session_id)
    assert [first.usage.cost_usd, follow_up.usage.cost_usd] == pytest.approx([0.00003] * 2)
    assert provider.requests[0].body["provider"] == {"max_price": {"prompt": 2, "completion": 10}}


async def test_the_cause_behind_openrouters_error_decides_what_it_means(provider, models):
    raw = '{"error": {"message": "prompt is too long"}}'
    provider.on(
        "", Answer(status=400, body={"error": {"message": "Provider returned error", "metadata": {"raw": raw}}})
    )
    assert (await failure(models, "openrouter/a/b")).kind == "overflow"
