"""A fault of ours ends as little as it can, and never in silence."""

import asyncio
import sys

import pytest
from support.provider import call, calls
from support.repos import commit, git, writer
from support.site import named, task

from relevo import RelevoError
from relevo.engine.worker import Worker
from relevo.ledger import claims
from relevo.models.conversation import Wire

BROKEN_WORKER = """
import sys
from relevo.cli.main import main
from relevo.ledger import claims
claims.due = None
sys.exit(main(["worker"]))
"""


async def damage(relevo, sql):
    await relevo.runtime.store.write(lambda tx: tx.execute(sql))


@pytest.mark.parametrize("change", ["spec = replace(spec, '{', '{\"newer\": 1, ')", "state = '['"])
async def test_a_task_that_cannot_be_read_fails_alone(fleet, provider, change):
    provider.on("", "Done.")
    async with fleet.relevo() as relevo:
        run = await relevo.start(plan=[task("bad"), task("good"), task("after", depends_on=["bad"])], detach=True)
        await damage(relevo, f"UPDATE tasks SET {change} WHERE name = 'bad'")
        await relevo.worker()
        result = await run.result()
    assert [each.status for each in result.tasks] == ["failed", "succeeded", "blocked"]
    assert result.gaps[0].cause == "unreadable" and "upgrade" in result.gaps[0].reason


async def test_a_task_that_cannot_be_read_fails_though_it_waits_for_another(fleet, provider):
    provider.on("", "Done.")
    async with fleet.relevo() as relevo:
        run = await relevo.start(plan=[task("first"), task("bad", depends_on=["first"])], detach=True)
        await damage(relevo, "UPDATE tasks SET state = '[' WHERE name = 'bad'")
        await relevo.worker()
        assert [each.status for each in (await run.result()).tasks] == ["succeeded", "failed"]


async def test_a_question_that_cannot_be_read_hides_no_other_and_can_be_answered(fleet, provider):
    provider.on("", call("ask_human", question="Which?"), "Done.")
    async with fleet.relevo() as relevo:
        run = await relevo.start(plan=[task("bad"), task("good")])
        await run.result()
        await damage(relevo, "UPDATE questions SET body = '[' WHERE task = 'bad'")
        bad, good = await relevo.questions()
        assert "cannot be read" in bad.text and good.text == "Which?"
        await relevo.answer(good.id, "That.", detach=True)
        assert (await (await relevo.answer(bad.id, "no")).result()).status == "complete"


@pytest.mark.parametrize("change", ["requests SET body = '{\"text\": 1}'", "runs SET state = '['"])
async def test_a_run_that_cannot_be_read_holds_up_no_other(fleet, provider, change):
    provider.on("", "Done.")
    async with fleet.relevo() as relevo:
        await relevo.start("First.", detach=True)
        await damage(relevo, f"UPDATE {change}")
    async with fleet.relevo() as relevo:
        healthy = await relevo.start("Second.", detach=True)
        await relevo.worker()
        assert (await healthy.result()).status == "complete"
        assert len(await relevo.runs()) == 2


async def test_a_runners_exception_keeps_its_traceback_without_secrets(site):
    site.env["SHOP_TOKEN"] = "heron-4f9c2e71b8d3"

    async def careless(job):
        return {}[site.env["SHOP_TOKEN"]]

    async with site.relevo(runners={"mine": careless}) as relevo:
        assert (await relevo.run("Go.", agent="mine")).gaps[0].cause == "fault"
    shown = site.cli("show", "last", "mine", "--traceback").stdout
    assert "in careless" in shown and "KeyError: '[secret:SHOP_TOKEN]'" in shown


async def test_a_fault_in_ending_a_claim_fails_that_task(site, provider, monkeypatch):
    monkeypatch.setattr(claims, "suspend", None)
    provider.on("[asks]", call("ask_human", question="Which?"))
    provider.on("[quiet]", "Done.")
    result = await site.run("", plan=[task("asks"), task("quiet")])
    assert ([gap.cause for gap in result.gaps], named(result)["quiet"].status) == (["fault"], "succeeded")


async def test_a_loop_that_dies_stops_the_run_in_the_foreground_and_it_can_go_on(site, provider, monkeypatch):
    provider.on("", call("shell", command="sleep 30"), "Done.")
    async with site.relevo() as relevo:
        run = await relevo.start("Go.")
        await anext(event async for event in run.events() if event.type == "tool")
        with monkeypatch.context() as patch, pytest.raises(RelevoError, match=r"fault in Relevo .*relevo resume"):
            patch.setattr(Worker, "sweep", None)
            await run.result()
        assert (await (await run.resume()).result()).status == "complete"


async def test_a_crash_while_the_worker_starts_is_told(site, monkeypatch):
    async def sweep(worker):
        worker._crash(KeyError("early"))

    monkeypatch.setattr(Worker, "sweep", sweep)
    async with site.relevo() as relevo, asyncio.timeout(20):
        with pytest.raises(RelevoError, match="early"):
            await relevo.run("Go.")


async def test_a_loop_that_dies_ends_the_worker_command_with_its_traceback(site):
    process = site.spawn("-c", BROKEN_WORKER, program=(sys.executable,))
    _, said = await asyncio.to_thread(process.communicate, timeout=60)
    assert process.returncode == 1 and "Traceback" in said and "watch_ledger" in said
    assert list((site.home / "workers").iterdir()) == []


async def test_a_timeout_of_the_works_own_is_not_the_runs_time_limit(site, provider, monkeypatch):
    async def time_out(*_, **__):
        raise TimeoutError

    monkeypatch.setattr(Wire, "send", time_out)
    result = await site.run()
    assert result.status == "failed" and "TimeoutError" in result.error


@pytest.mark.parametrize("options", [{}, {"branch": "work"}])
async def test_a_subagent_that_names_delegate_while_it_waits_merges_nothing(site, provider, options):
    commit(site, {"a.txt": "a"})
    both = calls(("shell", {"command": "true", "network": True}), ("delegate", {"tasks": []}))
    provider.on("[job]", call("write_file", path="bad.txt", content="x"), both)
    assert (await site.run("", plan=[writer("job", check="false")], **options)).status == "waiting"
    assert site.read("bad.txt") is None and "bad.txt" not in git(site, "log", "--branches", "--name-only")
