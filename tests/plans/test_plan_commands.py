"""A plan's command runs again only when its plan or a person says so."""

import pytest
from support.night import freeze
from support.site import eventually, named

from relevo import UsageError
from relevo.cli.output.closing_lines import next_steps


def logging(name, **fields):
    return {"name": name, "command": f"echo ran >> {name}; test -e go || sleep 60", **fields}


async def test_only_a_repeatable_command_runs_again_after_a_kill(fleet):
    async with fleet.relevo() as relevo:
        run = await relevo.start(plan=[logging("once"), logging("again", repeatable=True)], detach=True)
        worker = fleet.spawn("worker")
        await eventually(lambda: fleet.read("once") and fleet.read("again"))
        with pytest.raises(UsageError, match="reads no message"):  # it would pass for the word to start again
            await run.tell("Hurry.", "once")
        worker.kill()
        worker.wait()
        fleet.write("go", "")
        assert "outcome unknown" in named(await (await run.resume()).result())["once"].error
        assert (fleet.read("once"), fleet.read("again")) == ("ran\n", "ran\nran\n")
        assert (await (await run.retry("once")).result()).status == "complete"


async def test_resume_does_not_repeat_a_command_that_reached_its_own_timeout(site):
    async with site.relevo() as relevo:
        run = await relevo.start(plan=[logging("slow", timeout=0.2)])
        first = await run.result()
        said = site.cli("resume", "last", status=3)
        assert "only `retry` starts it again" in said.stdout and "Nothing was resumed" in said.stderr
        assert f"relevo retry {run.id} slow\n" in said.stderr
        assert (await run.show()).last_event == first.last_event
        assert (await (await run.retry()).result()).last_event > first.last_event


@pytest.mark.parametrize("others", [[], [logging("again", repeatable=True)]])
async def test_more_time_does_not_repeat_a_command_that_the_runs_timeout_cut(site, others):
    async with site.relevo() as relevo:
        run = await relevo.start(plan=[logging("once"), *others], timeout=1)
        advised = [command for _, command in await next_steps(relevo, await run.result()) if "--timeout" in command]
        resume, retry = f"relevo resume {run.id} --timeout 60", f"relevo retry {run.id} once --timeout 60"
        assert advised == ([resume, retry] if others else [retry])
        site.write("go", "")
        before = site.read("once") or ""
        result = await (await run.resume(timeout=60)).result()
        assert ([gap.task for gap in result.gaps], site.read("once") or "") == (["once"], before)
        assert (await (await run.retry("once")).result()).status == "complete"
        assert site.read("once") == before + "ran\n"


@pytest.mark.parametrize(("cut", "retried"), [("pause", None), ("cancel", None), ("abort", None), ("abort", "fatal")])
async def test_a_command_that_was_cut_with_its_run_is_reported_before_it_is_repeated(site, cut, retried):
    command = "until test -e once; do sleep 0.02; done; test -e mended"
    fatal = {"name": "fatal", "command": command, "critical": True, "max_attempts": 1}
    async with site.relevo() as relevo:
        run = await relevo.start(plan=[logging("once"), *([fatal] if cut == "abort" else [])])
        await eventually(lambda: site.read("once"))
        if cut != "abort":
            await (run.pause(cut=True) if cut == "pause" else run.cancel())
        await run.result()
        site.write("mended", "")
        result = await (await (run.resume() if cut == "pause" else run.retry(retried))).result()
        assert "outcome unknown" in named(result)["once"].error and site.read("once") == "ran\n"
        site.write("go", "")
        assert ((await (await run.retry()).result()).status, site.read("once")) == ("complete", "ran\nran\n")


async def test_a_command_that_a_signal_ends_is_not_tried_again(site):
    result = await site.run("", plan=[{"name": "once", "command": "echo ran >> once; kill -TERM $$"}])
    assert "outcome unknown" in result.gaps[0].reason and site.read("once") == "ran\n"
    assert [caveat.text for caveat in result.caveats] == ["its changes were made in place, with no check"]


async def test_a_frozen_workers_command_ends_when_its_task_is_taken_over(site):
    site.env["RELEVO_LEASE_SECONDS"] = "1"
    command = "flock -w 20 lock sh -c 'test -e began || { touch began; sleep 60; }'"  # the second waits for the first
    async with site.relevo() as relevo:
        run = await relevo.start(plan=[{"name": "one", "command": command, "repeatable": True}], detach=True)
        frozen = site.spawn("worker")
        await eventually(lambda: site.read("began") is not None)
        freeze(site, frozen)
        await relevo.worker()
        result = await run.result()
    assert (result.status, result.tasks[0].attempts) == ("complete", 2)
