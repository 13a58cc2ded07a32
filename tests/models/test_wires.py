import asyncio
import json

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.conversations import CHAT, MESSAGES, RESPONSES, begin, on_every_wire
from support.provider import NO_TOOLS_TEXT, Answer, call, calls
from support.provider_requests import READERS, signature
from support.sdk_types import conforms, request_type

from relevo.domain.messages import Reply, ToolCall, ToolResult, User
from relevo.domain.usage import Tokens

TWO_READS = (("read_file", {"path": "a"}), ("read_file", {"path": "b"}))


def answered(reply):
    return [reply, *(ToolResult(call.id, f"text of {call.id}") for call in reply.calls)]


@on_every_wire
async def test_a_tool_round_trip_streams_and_counts(provider, models, model):
    provider.on("", Answer("Reading.", TWO_READS, ids=["a", "b"], cached=7, model="scripted-2027-01-01"), "Done.")
    shown = []
    reply = await begin(models, model).send(100, on_text=shown.append)
    (request,) = provider.requests
    wanted = (ToolCall("a", "read_file", '{"path": "a"}'), ToolCall("b", "read_file", '{"path": "b"}'))
    assert reply == Reply(model, "Reading.", wanted, "end", Tokens(request.input_tokens, request.output_tokens, 7))
    assert shown == ["Read", "ing."] and (request.max_output, request.system) == (100, "Be exact.")
    assert (await begin(models, model, *answered(reply)).send(100)).text == "Done."
    assert provider.requests[1].results == ["text of a", "text of b"]
    assert provider.connections == 1


@on_every_wire
async def test_requests_fit_the_official_types(provider, models, model):
    provider.on("", Answer("Reading.", TWO_READS, thinking="" if model == CHAT else "Hm."), "Done.")
    reply = await begin(models, model).send(100)
    bare = Reply("other/model", "Again.", (ToolCall("c", "read_file", "{"),))
    later = [*answered(reply), bare, ToolResult("c", "", "invalid"), User("News."), Reply(model), User("Go on.")]
    await begin(models, model, *later).send(100, use_tools=False)
    for request in provider.requests:
        kind = request_type(request.path)
        assert conforms(request.body, kind)
        history = "input" if model == RESPONSES else "messages"
        assert not conforms(request.body | {history: [{"role": "user", "content": "x", "extra": 1}]}, kind)


@on_every_wire
async def test_forbidding_tools_keeps_them_in_the_request(provider, models, model):
    provider.on("", call("read_file", path="a"))
    conversation = begin(models, model)
    await conversation.send(100)
    assert (await conversation.send(100, use_tools=False)).text == NO_TOOLS_TEXT
    assert provider.requests[0].body["tools"] == provider.requests[1].body["tools"]


@on_every_wire
async def test_a_conversation_needs_neither_tools_nor_a_system_prompt(provider, models, model):
    provider.on("", "Short.")
    conversation = models.open(model, "", [])
    conversation.add(User("Summarise."))
    assert (await conversation.send(100, use_tools=False)).text == "Short."


@on_every_wire
async def test_size_covers_all_that_the_model_reads(provider, models, model):
    provider.on("", "Fine.")
    conversation = begin(models, model, Reply(model, "é" * 500), User("世" * 500))
    await conversation.send(100)
    assert 0 <= conversation.size - provider.requests[0].size < 200


@on_every_wire
async def test_cut_off_replies_and_missing_usage_are_told_as_they_are(provider, models, model):
    provider.on("", Answer(calls=[("read_file", '{"path": "a')], cut=True, no_usage=True))
    reply = await begin(models, model).send(100)
    assert (reply.stop, reply.tokens, reply.calls[0].arguments) == ("cut", None, '{"path": "a')


@pytest.mark.parametrize(
    ("model", "reason", "stop"),
    [
        (CHAT, "content_filter", "refused"),
        (RESPONSES, "content_filter", "refused"),
        (MESSAGES, "refusal", "refused"),
        (MESSAGES, "pause_turn", "paused"),
        (MESSAGES, "model_context_window_exceeded", "cut"),
    ],
)
async def test_stop_reasons(provider, models, model, reason, stop):
    provider.on("", Answer("So", stop=reason))
    assert (await begin(models, model).send(100)).stop == stop


@on_every_wire
@pytest.mark.parametrize("ids", [("same", "same"), (None, None)])
async def test_calls_with_one_id_or_none_stay_apart(provider, models, model, ids):
    provider.on("", calls(*TWO_READS, ids=ids))
    reply = await begin(models, model).send(100)
    assert [(c.id, json.loads(c.arguments)["path"]) for c in reply.calls] == [(ids[0] or "", "a"), (ids[1] or "", "b")]


@on_every_wire
async def test_reasoning_goes_back_with_the_ids_and_text_that_the_agent_stored(provider, models, model):
    provider.on("", Answer("The key is hunter2.", TWO_READS, ids=["x", "x"], thinking="Which file?"), "Done.")
    reply = await begin(models, model).send(100)
    assert b"hunter2" not in msgspec.json.encode(reply.raw)
    renamed = tuple(msgspec.structs.replace(call, id=f"ours{i}") for i, call in enumerate(reply.calls))
    stored = msgspec.json.encode(msgspec.structs.replace(reply, text="The key is [masked].", calls=renamed))
    later = answered(msgspec.json.decode(stored, type=Reply))
    await begin(models, model, *later).send(100)
    sent = json.dumps(provider.requests[-1].body)
    assert signature("Which file?") in sent and "ours1" in sent and "The key is [masked]." in sent
    assert model != RESPONSES or '"phase": "commentary"' in sent
    for other in (f"{model}-2", CHAT if model == RESPONSES else RESPONSES):
        await begin(models, other, *later).send(100)
        assert "signed-" not in json.dumps(provider.requests[-1].body)


@on_every_wire
async def test_a_reply_of_nothing_but_reasoning_can_be_sent_back(provider, models, model):
    provider.on("", Answer(thinking="Long thoughts.", cut=True), "Done.")
    reply = await begin(models, model).send(100)
    assert (await begin(models, model, reply, User("Go on.")).send(100)).text == "Done."


@on_every_wire
async def test_nul_and_broken_surrogates_are_cleaned_and_split_pairs_joined(provider, models, model):
    arguments = r'{"path": "\ud83d \u0000 \ud83d\ude00 \\ud83d"}'
    provider.on("", Answer("a\0\ud83d\ude00\udc00\ud83d", [("read_file", arguments)], ids=["x\ud800"]), "Done.")
    shown = []
    reply = await begin(models, model).send(100, on_text=shown.append)
    assert reply.text == "".join(shown) == "a␀😀��"
    assert msgspec.json.decode(reply.calls[0].arguments) == {"path": r"� ␀ 😀 \ud83d"}
    assert (await begin(models, model, *answered(reply)).send(100)).text == "Done."


ODD = st.lists(st.sampled_from([*' \n\0\ud83d\ude00"\\{}[].:é', r"\u0000", r"\ud83d", "x" * 70]), max_size=5).map(
    "".join
)
TURNS = st.lists(
    st.tuples(ODD, st.lists(st.tuples(ODD, ODD | ODD.map('{{"a": "{}"}}'.format)), max_size=2)), max_size=3
)


@on_every_wire
@settings(max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(turns=TURNS)
def test_any_history_makes_a_valid_request(models, model, turns):
    conversation = begin(models, model)
    for turn, (text, wanted) in enumerate(turns):
        made = tuple(ToolCall(f"{turn}-{i}-{name}", name, arguments) for i, (name, arguments) in enumerate(wanted))
        results = [ToolResult(call.id, text, "error") for call in made]
        for message in (Reply("other/model", text, made), *results, User(text), User(text)):
            conversation.add(message)
    read = next(reader for path, reader in READERS.items() if conversation.path.endswith(path))
    body = conversation.body(b"]," + json.dumps(conversation.cap(100))[1:].encode())
    assert read(body).turn == len(turns)


async def test_cache_breakpoints_follow_the_last_two_user_messages(provider, models):
    provider.on("", calls(*TWO_READS))
    conversation = begin(models, MESSAGES)
    for _ in range(3):
        for message in answered(await conversation.send(100)):
            conversation.add(message)
    before, after = (request.body for request in provider.requests[-2:])
    marks = [[block.pop("cache_control", None) is not None for block in m["content"]] for m in after["messages"]]
    assert marks == [[False], [False, False], [False, True], [False, False], [False, True]]
    assert "cache_control" in after["system"][0]
    for message in before["messages"]:
        message["content"][-1].pop("cache_control", None)
    assert after["messages"][:3] == before["messages"]


@on_every_wire
async def test_cancelling_a_call_passes_through_and_leaves_the_conversation_usable(provider, models, model):
    provider.on("", lambda request: Answer("Slow.", stall=30) if request.number == 0 else "Quick.")
    conversation, started = begin(models, model), asyncio.Event()
    sending = asyncio.create_task(conversation.send(100, on_text=lambda _: started.set()))
    await started.wait()
    sending.cancel()
    with pytest.raises(asyncio.CancelledError):
        await sending
    assert (await conversation.send(100)).text == "Quick."
