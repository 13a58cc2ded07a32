"""A plan's command runs again only when its plan or a person says so."""

import pytest
from support.site import eventually, named

from relevo import UsageError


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
        assert (first.status, (await (await run.resume()).result()).last_event) == ("partial", first.last_event)
        assert (await (await run.retry()).result()).last_event > first.last_event
