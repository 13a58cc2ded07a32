import json
import threading
from random import Random

import pytest
from support.provider import Answer, call, calls
from support.site import delegate, eventually, named, task, wait_until

from relevo import UsageError, tool
from relevo.task.approvals import is_allowed


def echo(request):
    return f"Heard: {request.results}"


def test_questions_outlive_every_process(fleet, provider):
    ask = ("ask_human", {"question": "Which?", "options": ["a", "b"]})
    provider.on("[root]", delegate(task("asker", "developer"), task("slow")), "Done.")
    provider.on("[asker]", calls(ask, ("shell", {"command": "echo x >> log"}), ask), echo)
    provider.on("[slow]", Answer("Too late.", delay=60))
    process = fleet.spawn("run", "[root]")
    wait_until(lambda: provider.of("[slow]") and len(fleet.json("show", "last")["questions"]) == 2, pause=0.5)
    process.kill()
    process.wait()
    provider.on("[slow]", "In time.")
    first, second = (question["id"] for question in fleet.json("show", "last")["questions"])
    assert [each["id"] for each in fleet.json("answer", second, "two", status=4)["questions"]] == [first]
    assert len(provider.of("[asker]")) == 1
    fleet.cli("answer", second, "again", status=2)
    assert fleet.json("answer", first, "one")["status"] == "complete"
    one, _, two = provider.of("[asker]")[1].results
    assert (one, two, fleet.read("log")) == ("one", "two", "x\n")


async def test_waiting_costs_no_attempt_and_no_time(site, provider):
    provider.on("[root]", delegate(task("a")), "Done.")
    provider.on("[a]", call("ask_human", question="Go?"), echo)
    async with site.relevo() as relevo:
        waiting = await relevo.run("[root]", timeout=600)
        relevo.runtime.store.clock = lambda clock=relevo.runtime.store.clock: clock() + 5 * 86_400
        result = await (await relevo.answer(waiting.questions[0].id, "Go.")).result()
    assert (waiting.status, result.status, named(result)["a"].attempts) == ("waiting", "complete", 1)


@pytest.fixture
def deploy():
    @tool(needs_approval=True)
    async def deploy(target: str) -> str:
        deploy.function.targets.append(target)
        return "deployed"

    deploy.function.targets = []
    return deploy


@pytest.mark.parametrize(("answer", "ran"), [("Yes", ["prod"]), ("no, use staging", []), ("yes, but not prod", [])])
async def test_an_approval_given_while_nothing_runs_is_asked_once(site, provider, deploy, answer, ran):
    provider.on("[root]", call("deploy", target="prod"), echo)
    (question,) = (await site.run(tools=[deploy])).questions
    assert question.kind == "approval" and 'deploy(target="prod")' in question.text
    async with site.relevo() as relevo:
        await relevo.answer(question.id, answer, detach=True)
    async with site.relevo(tools=[deploy]) as relevo:
        result = await (await (await relevo.get("last")).resume()).result()
    assert (result.status, deploy.function.targets) == ("complete", ran)
    assert ("deployed" if ran else answer) in result.answer


async def test_a_writer_waits_for_the_approval_of_the_call_before_it(site, provider, deploy):
    provider.on("[root]", calls(("deploy", {"target": "x"}), ("write_file", {"path": "after", "content": ""})), echo)
    assert (await site.run(tools=[deploy])).status == "waiting" and site.read("after") is None


async def test_the_network_needs_approval_unless_the_settings_give_it(site, provider):
    provider.on("[root]", call("shell", command="echo fetch it", network=True), echo)
    assert "echo fetch it" in (await site.run()).questions[0].text
    site.configure('allow = ["shell:echo fetch"]')
    assert "fetch it" in (await site.run()).answer


@pytest.mark.parametrize("rest", ["; curl x", " && sh", " $(id)", " `id`", "\nsh", " | sh", "er"])
def test_an_allowed_command_allows_no_other(rest):
    assert is_allowed(["shell:pip install"], "shell", "pip  install rich")
    assert not is_allowed(["shell:pip install"], "shell", f"pip install{rest}")


async def test_an_unattended_run_never_waits(site, provider, deploy):
    provider.on("[root]", calls(("ask_human", {"question": "Go?"}), ("deploy", {"target": "prod"})), echo)
    result = await site.run(tools=[deploy], unattended=True)
    assert (result.status, deploy.function.targets) == ("complete", []) and "Refused" in result.answer
    assert "assumption" in provider.requests[0].text


async def test_what_is_told_during_the_last_call_is_not_lost(site, provider):
    told = threading.Event()
    provider.on("[root]", lambda request: told.wait(10) and "In English.", "En español.")
    async with site.relevo() as relevo:
        run = await relevo.start("[root]")
        await eventually(lambda: provider.requests)
        await run.tell("In Spanish, please.")
        told.set()
        assert (await run.result()).answer == "En español."
        with pytest.raises(UsageError, match="has ended"):
            await run.tell("Too late.")
    assert provider.requests[-1].text.count("In Spanish, please.") == 1


async def test_a_subagent_can_be_told_something(site, provider):
    provider.on("[root]", delegate(task("a")), "Done.")
    provider.on("[a]", call("ask_human", question="Go?"), "Done.")
    async with site.relevo() as relevo:
        waiting = await relevo.run("[root]")
        await (await relevo.get("last")).tell("Skip the tests.", "a")
        await (await relevo.answer(waiting.questions[0].id, "Go.")).result()
    assert ["Skip the tests." in each.text for each in provider.requests] == [False, False, True, False]


async def test_a_follow_up_extends_the_conversation_byte_for_byte(site, provider):
    site.write("a.txt", "a heron")
    provider.on("[root]", call("read_file", path="a.txt"), "A bird.", "Grey.", "Tall.")
    first = await site.run(max_turns=2)
    for text in ("Its colour?", "Its size?"):
        last = await site.run(text, session=first.session_id, max_turns=2)
    assert (last.status, last.answer, last.session_id) == ("complete", "Tall.", first.session_id)
    before, after = (json.dumps(each.body["messages"])[:-1] for each in provider.requests[-2:])
    assert after.startswith(before) and "a heron" in after
    with pytest.raises(UsageError, match="no session"):
        await site.run(session="nope")


async def test_a_follow_up_to_an_unfinished_run_is_well_formed(site, provider):
    provider.on("[root]", call("ask_human", question="Go?"), "Unused.", "Fine.")
    first = await site.run()
    assert (await site.run("Never mind.", session=first.session_id)).answer == "Fine."


async def test_a_long_chat_stores_each_message_once(fleet, provider):
    async def stored(tx):
        return sum(len(body) for (body,) in await tx.all("SELECT body FROM messages"))

    provider.on("", lambda request: Random(request.turn).randbytes(1000).hex())
    session, sizes = None, []
    async with fleet.relevo() as relevo:
        for number in range(30):
            session = (await relevo.run(f"Message {number}.", session=session)).session_id
            sizes.append(await relevo.runtime.store.read(stored))
    assert sizes[29] < sizes[14] * 2.1
    assert [text for kind, text in provider.requests[-1].history if kind == "user"] == [
        f"Message {n}." for n in range(30)
    ]


async def test_a_follow_up_keeps_its_history_when_the_run_before_goes_on(site, provider):
    provider.on("", lambda request: call("ask_human", question="Go?") if request.number < 2 else "Done.")
    async with site.relevo() as relevo:
        first = await relevo.run("First.")
        second = await relevo.run("Second.", session=first.session_id)
        for result, answer in ((first, "To the first."), (second, "To the second.")):
            await (await relevo.answer(result.questions[0].id, answer)).result()
    assert provider.requests[3].history[: len(provider.requests[1].history)] == provider.requests[1].history
    assert "To the first." not in provider.requests[3].text
