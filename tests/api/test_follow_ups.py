"""A follow-up keeps the same restrictions through the terminal, Python and HTTP."""

import pytest
from support.repos import commit, git
from support.server import served

from relevo import UsageError
from relevo.testing import ScriptedModel, call

PRICED = '[models."openai/scripted"]\ninput_price = 1.0\noutput_price = 4.0'
TIGHT = {"read_only": True, "unattended": True, "check": ("true",), "max_cost": 0.5, "max_turns": 7}


async def last_options(site, *names):
    async with site.relevo() as relevo:
        options = (await (await relevo.get("last")).request()).options
    return {name: getattr(options, name) for name in names}


@pytest.mark.parametrize("way", ["terminal", "python", "http"])
async def test_a_follow_up_keeps_the_restrictions_and_no_grant_until_it_changes_them(site, way):
    async def follow_up(*flags, **options):
        if way == "terminal":
            return site.cli("run", "More.", "--session", session, "--detach", *flags).stderr
        if way == "python":
            async with site.relevo() as relevo:
                return await relevo.start("More.", session=session, detach=True, **options)
        async with served(site, worker=False) as client:
            return await client.start("More.", session=session, **options)

    site.configure(PRICED)
    async with site.relevo() as relevo:
        session = (await relevo.start("Go.", detach=True, allow_network=True, **TIGHT)).id
    said = await follow_up("--key", "k", key="k")
    assert await last_options(site, *TIGHT, "allow_network") == TIGHT | {"allow_network": False}
    assert way != "terminal" or "--read-only --unattended --check true --max-cost 0.5 --max-turns 7" in said
    changes = {"read_only": False, "check": (), "max_cost": 2}
    await follow_up(
        "--lift", "read-only", "--lift", "check", "--max-cost", "2", read_only=False, lift=["check"], max_cost=2
    )
    await follow_up("--key", "k", key="k")  # the same request, though the session has moved on
    assert await last_options(site, *TIGHT) == TIGHT | changes


async def test_a_read_only_follow_up_reads_the_sessions_branch_and_the_next_writes_there(site):
    commit(site, {"a.txt": "old"})
    steps = {
        "[b]": call("write_file", path="b.txt", content="night's work"),
        "[read]": call("read_file", path="b.txt"),
        "[c]": call("write_file", path="c.txt", content="c"),
    }

    def reply(request):
        last = request.messages[-1].text
        return next((step for mark, step in steps.items() if request.tools and mark in last), last)

    async with site.relevo(model=ScriptedModel(reply)) as relevo:
        session = (await relevo.run("[b]", branch="night")).session_id
        read = await relevo.run("[read]", session=session, read_only=True)
        assert (read.status, read.changed_files) == ("complete", ()) and "night's work" in read.answer
        assert (await relevo.run("[c]", session=session, read_only=False)).branch == "night"
        with pytest.raises(UsageError, match="--lift branch"):
            await relevo.run("Write.", session=session, no_worktrees=True)
        assert (await relevo.run("Look.", session=session, lift=["branch"])).branch is None
        with pytest.raises(UsageError, match="cannot be lifted"):
            await relevo.run("Look.", session=session, lift=["brunch"])
    assert git(site, "ls-tree", "--name-only", "night").split() == ["a.txt", "b.txt", "c.txt"]
    assert site.read("c.txt") is None


async def test_a_programs_defaults_and_a_flow_do_not_replace_what_the_session_chose(site):
    site.write(".relevo/flows/small.yaml", "steps:\n  - {limits: {max_turns: 50, max_tasks: 2}}")
    chosen = {"budget": "customer-ann", "session_max_tokens": 100_000, "max_turns": 7, "flow": "small"}
    own = {"budget": "all", "session_max_tokens": 900_000, "budgets": {"*": {"max_tokens": 900_000}}}
    async with site.relevo(**own) as relevo:
        await relevo.start("More.", session=(await relevo.start("Go.", detach=True, **chosen)).id, detach=True)
    assert await last_options(site, *chosen) == chosen
