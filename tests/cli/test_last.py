"""`last` reaches another workspace only to look."""

import pytest
from support.provider import call

from relevo.domain.errors import NotFoundError


async def test_last_changes_and_spends_nothing_in_another_workspace(site, provider):
    provider.on("[root]", call("write_file", path="made", content="text"), "Done.")
    made = await site.run()
    (empty := site.folder / "empty").mkdir()
    for workspace in empty, None:
        async with site.relevo(workspace=workspace) as relevo:
            for attempt in relevo.get("last"), relevo.session("last"), relevo.run("[root]", session="last"):
                with pytest.raises(NotFoundError, match="no runs yet"):
                    await attempt
    assert f"no runs yet in {empty}" in site.cli("undo", "last", "-C", empty, status=2).stderr
    looked = site.cli("diff", "last", "-C", empty)
    assert "+text" in looked.stdout and f"the last of {site.workspace}" in looked.stderr
    assert site.read("made") == "text"

    await site.run("[root]", workspace=empty)
    async with site.relevo() as relevo:
        assert (await relevo.session("last")).session_id == made.session_id
    site.write(".relevo/config.toml", "not toml")
    assert site.json("show", "last")["run_id"] == made.run_id
