import asyncio
import json
from itertools import count

import pytest
from support.provider import Answer, call, calls

from relevo import ToolContext, tool


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    @tool
    async def send(to: str, context: ToolContext) -> str:
        """Send a mail."""
        sent.append((to, context.idempotency_key))
        return f"sent to {to}"

    return send


async def types_of(site):
    async with site.relevo() as relevo:
        return [event.type async for event in (await relevo.get("last")).events()]


async def test_a_question_is_answered_in_one_call(site, provider):
    provider.on("[root]", "Blue.")
    result = await site.run()
    assert (result.status, result.answer, result.gaps, result.tasks) == ("complete", "Blue.", (), ())
    assert (result.usage.model_calls, result.usage.total_tokens) == (1, provider.billed)
    assert not list(site.workspace.iterdir())


@pytest.mark.parametrize("model", ["openai/scripted", "anthropic/scripted", "openai-responses/scripted"])
async def test_each_request_extends_the_one_before(site, provider, model):
    site.write("a.txt", "one\n")
    edit = Answer(calls=[("edit_file", {"path": "a.txt", "old": "one", "new": "two"})], thinking="Hm.")
    provider.on("[root]", call("read_file", path="a.txt"), edit, call("shell", command="cat a.txt"), "Changed.")
    assert (await site.run(model=model)).answer == "Changed."
    assert "two" in provider.requests[-1].results[-1]
    for earlier, later in zip(provider.requests, provider.requests[1:], strict=False):
        assert later.results[: len(earlier.results)] == earlier.results
        assert later.body["tools"] == earlier.body["tools"]


@pytest.mark.parametrize("ids", [("same", "same"), (None, None)])
async def test_calls_with_one_id_or_none_each_run_once(site, provider, send, sent, ids):
    first, second = (calls(("send", {"to": a}), ("send", {"to": b}), ids=ids) for a, b in ("ab", "cd"))
    provider.on("[root]", first, second, call("ask_human", question="More?"), "Done.")
    async with site.relevo(tools=[send]) as relevo:
        (question,) = (await relevo.run("[root]")).questions
    async with site.relevo(tools=[send]) as relevo:
        await (await relevo.answer(question.id, "No.")).result()
    assert [to for to, _ in sent] == list("abcd") and len({key for _, key in sent}) == 4
    before, after = (request.body["messages"] for request in provider.requests[-2:])
    assert after[: len(before)] == before, "the ids that we gave did not survive the restart"


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (calls(("send", '{"to": "a')), "not valid JSON"),
        (call("sned", to="a"), "no tool 'sned'"),
        (call("send", to=["a"]), "Bad argument `to`"),
        (Answer(calls=[("send", {"to": "a"})], cut=True), "cut off"),
    ],
)
async def test_a_malformed_call_runs_nothing_and_is_not_tried_for_ever(site, provider, send, sent, bad, told):
    provider.on("[root]", bad)
    result = await site.run(tools=[send])
    assert (result.status, sent, len(provider.requests)) == ("failed", [], 5)
    assert told in provider.requests[1].results[0]


@pytest.mark.parametrize(
    ("script", "cause", "most"),
    [
        ([" "], "blank", 3),
        ([call("list_files")], "loop", 6),
        ([lambda request: call("search", pattern="ab"[request.turn % 2])], "loop", 12),
        ([Answer("Half", cut=True)], "cut off", 3),
    ],
)
async def test_a_model_that_goes_nowhere_is_nudged_and_then_stopped(site, provider, script, cause, most):
    provider.on("[root]", *script)
    result = await site.run()
    assert result.status == "failed" and cause in result.error and len(provider.requests) == most
    assert provider.requests[-1].body["messages"][-1]["role"] == "user"


async def test_watching_something_that_changes_is_no_loop(site, provider):
    ticks = count()
    clock = tool(lambda: str(next(ticks)), name="clock", read_only=True)
    provider.on("[root]", *[call("clock")] * 20, "It has ended.")
    assert (await site.run(tools=[clock])).status == "complete"
    assert "repeating" not in provider.requests[-1].text


async def test_a_nudged_model_can_still_succeed(site, provider):
    provider.on("[root]", "", "Found it.")
    assert (await site.run()).answer == "Found it."


async def test_a_tool_that_raises_is_reported_to_the_model(site, provider):
    @tool(read_only=True)
    def divide(by: int) -> float:
        return 1 / by

    provider.on("[root]", call("divide", by=0), "It cannot be done.")
    assert (await site.run(tools=[divide])).status == "complete"
    assert "ZeroDivisionError" in provider.requests[1].results[0]


async def test_results_keep_the_order_of_their_calls_and_readers_run_together(site, provider):
    second_ran = asyncio.Event()

    @tool(read_only=True)
    async def look(n: int) -> str:
        await second_ran.wait() if n == 1 else second_ran.set()
        return f"saw {n}"

    provider.on("[root]", calls(("look", {"n": 1}), ("look", {"n": 2})), "Done.")
    await site.run(tools=[look])
    assert provider.requests[1].results == ["saw 1", "saw 2"]


async def test_long_tool_output_becomes_an_artifact(site, provider):
    dump = tool(lambda: "".join(f"row {n}\n" for n in range(20_000)), name="dump", read_only=True)

    def read_on(request):
        return call("read_file", path=request.results[0].rpartition(" ")[2].rstrip("]"), offset=10_000, limit=1)

    provider.on("[root]", call("dump"), read_on, "Done.")
    await site.run(tools=[dump])
    shown, rest = provider.requests[-1].results
    assert len(shown) < 40_000 and "row 9999\n" not in shown and "row 9999" in rest


async def test_a_busy_provider_is_tried_again_at_no_cost(site, provider):
    busy = Answer(status=529, headers={"retry-after-ms": "10"})
    provider.on("[root]", lambda request: busy if request.number < 2 else "Done.")
    result = await site.run()
    assert (result.status, result.usage.model_calls, result.usage.total_tokens) == ("complete", 1, provider.billed)
    assert (await types_of(site)).count("model-retry") == 2


async def test_a_request_that_always_fails_while_probes_are_answered_fails_the_run(site, provider, send, sent):
    site.env["RELEVO_MODEL_RETRIES"] = "1"
    provider.on("[root]", call("send", to="a"), Answer(status=500))
    async with site.relevo(tools=[send]) as relevo:
        failed = await relevo.run("[root]")
        assert failed.status == "failed" and "500" in failed.error and "but not this one" in failed.error
        provider.on("[root]", "unused", "Done.")
        result = await (await (await relevo.get("last")).retry()).result()
    assert (result.status, result.answer, result.error, len(sent)) == ("complete", "Done.", None, 1)


async def test_a_key_that_an_error_echoes_is_stored_nowhere(site, provider):
    key = site.env["OPENAI_API_KEY"]
    site.env["RELEVO_MODEL_RETRIES"] = "1"
    provider.on("[root]", lambda request: Answer(status=500 if request.number == 0 else 400, message=f"Bad key {key}"))
    async with site.relevo() as relevo:
        run = await relevo.start(f"[root] My key is {key}")
        kept = [await run.result(), await run.transcript(), [event async for event in run.events()]]
    assert key not in repr(kept) and key not in provider.requests[0].text
    assert not any(key.encode() in path.read_bytes() for path in site.home.rglob("*") if path.is_file())


async def test_odd_bytes_anywhere_are_stored_shown_and_resumed(fleet, provider):
    odd = "a\0b\ud83dc\udcffd"
    (fleet.workspace / "caf\udce9.txt").write_bytes(b"\xff\x00")
    script = [
        call("shell", command=r"printf 'x\0y\377z'; ls"),
        call("delegate", tasks=[{"name": "part", "objective": f"[part] {odd}"}]),
        call("ask_human", question=odd),
        odd,
    ]
    provider.on("[root]", *script)
    provider.on("[part]", call("search", pattern=odd), odd)
    async with fleet.relevo() as relevo:
        (question,) = (await relevo.run(f"[root] {odd}")).questions
    async with fleet.relevo() as relevo:
        result = await (await relevo.answer(question.id, odd)).result()
    assert (result.status, result.answer, result.tasks[0].summary) == ("complete", *["a␀b�c�d"] * 2)
    assert "\0" not in json.dumps(provider.requests[-1].body, ensure_ascii=False).encode().decode()


@pytest.mark.parametrize("name", ["AGENTS.md", "CLAUDE.md", "agents.md"])
async def test_the_projects_instructions_reach_every_agent(site, provider, name):
    site.write(".claude/CLAUDE.md", "Be brief.")
    site.write(name, b"\xef\xbb\xbfUse tabs.\r\n")
    provider.on("[root]", call("delegate", tasks=[{"name": "part", "objective": "[part]"}]), "Done.")
    provider.on("[part]", "Done.")
    await site.run()
    assert ["Use tabs." in each.text and "Be brief." in each.text for each in provider.requests] == [True] * 3


async def test_instructions_that_link_out_of_the_workspace_are_not_read(site, provider):
    (site.folder / "private").write_text("not for models")
    (site.workspace / "AGENTS.md").symlink_to(site.folder / "private")
    provider.on("[root]", "Done.")
    await site.run()
    assert "not for models" not in provider.requests[0].text


async def test_read_only_offers_and_runs_no_writer(site, provider, send, sent):
    provider.on("[root]", calls(("send", {"to": "a"}), ("shell", {"command": "touch made"})), "Done.")
    await site.run(tools=[send], read_only=True)
    assert not {"send", "write_file", "edit_file"} & set(provider.requests[0].tools)
    assert (sent, site.read("made")) == ([], None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
async def test_the_projects_instructions_reach_the_root_however_they_were_saved(site, provider, encoding):
    site.write("AGENTS.md", "Be brief.\r\nNo clichés.".encode(encoding))
    provider.on("", "Done.")
    await site.run()
    assert "instructions\n\nBe brief.\nNo clich" in provider.requests[0].system
