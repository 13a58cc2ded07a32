"""Every released format still opens. If this fails, add a migration: never change a dump."""

import pytest
from support.formats import FOLDER, restore, script
from support.site import named


@pytest.mark.parametrize("version", [1])
async def test_the_runs_of_a_released_format_go_on(fleet, provider, database_url, version):
    await restore(FOLDER / f"{version:04}.sql", fleet.home, database_url)
    script(provider)
    async with fleet.relevo(workspace=None) as relevo:
        partial, waiting, follow_up, finished = await relevo.runs()
        assert (finished.status, waiting.status, partial.status) == ("complete", "waiting", "partial")
        assert (finished.answer, named(finished)["second"].summary) == ("Both agree.", "Confirmed.")
        events = [event async for event in (await relevo.get(finished.run_id)).events()]
        assert [event.seq for event in events] == list(range(1, finished.last_event + 1))

        assert (await relevo.run("And now?", session=follow_up.session_id)).answer == "Still so."
        assert "Both agree.\nAre you sure?\nQuite sure.\nAnd now?" in provider.requests[0].text
        assert (await (await relevo.answer(waiting.questions[0].id, "443")).result()).answer == "It listens."
        resumed = await (await (await relevo.get(partial.run_id)).resume(max_tokens=100_000)).result()
        assert (resumed.status, named(resumed)["second"].summary) == ("complete", "Confirmed.")
    assert [request.marker for request in provider.requests] == ["[finished]", "[waiting]", "[second]"]
