import os
import signal

import pytest
from support.programs import StandIn, commit_all
from support.provider import call
from support.site import eventually, task

from relevo import Outcome, tool

KEY, MASK = "sk_live_dummy91c2d7aa31", "[secret:SHOP_KEY]"
MENTION = f"A key is shown as {MASK}.\n"


@pytest.fixture(autouse=True)
def _project(site):
    site.write(".gitignore", ".env\nlocal*\n")
    site.write(".env", f"SHOP_KEY={KEY}\n")
    site.write("local.ini", "kept\n")
    site.write("win.cfg", f"key={KEY}\r\n".encode("utf-16"))
    site.write("plain.py", "KEY = None\n")
    site.write("doc.md", MENTION)
    site.write("example.md", f"SHOP_KEY={MASK}\n")


@pytest.mark.parametrize("where", ["no repository", "in place", "worktree", "branch"])
async def test_a_runner_leaves_no_mask_and_no_secret_where_there_was_none(site, where):
    seen = {}

    async def mine(job):
        root = job.workspace.root
        if job.claim.notes:
            seen.update({path.name: path.read_bytes() for path in root.iterdir() if path.is_file()})
            return Outcome("succeeded", job.claim.notes[0].text)
        (root / ".env").write_text(f"SHOP_KEY={MASK}\nMORE=1\n")
        for name in "local.ini", "local.new":
            (root / name).write_text(f"KEY={MASK}\nOTHER={MASK}\n")
        for name in "plain.py", "new.py":
            (root / name).write_text(f"KEY = '{MASK}'\nMORE = 1\n")
        (root / "win.cfg").write_bytes(f"shop={MASK}\r\n".encode("utf-16"))
        (root / "doc.md").write_text(f"{MENTION}So is {MASK}!\n")
        (root / "moved.md").write_text(MENTION)
        return Outcome("succeeded", "Done.")

    if where != "no repository":
        commit_all(site)
    options = {"no_worktrees": where == "in place"} | ({"branch": "night"} if where == "branch" else {})
    async with site.relevo(runners={"mine": mine}) as relevo:
        result = await relevo.run("", plan=[task("job", "developer")], agent="mine", **options)
    del seen[".gitignore"], seen["example.md"]
    assert seen == {
        ".env": f"SHOP_KEY={KEY}\nMORE=1\n".encode(),
        "local.ini": b"kept\n",
        "plain.py": b"KEY = None\nMORE = 1\n",
        "new.py": b"MORE = 1\n",
        "win.cfg": f"shop={KEY}\r\n".encode("utf-16"),
        "doc.md": f"{MENTION}So is {MASK}!\n".encode(),
        "moved.md": MENTION.encode(),
    }
    assert result.status == "complete" and result.answer.count("was undone") == 4
    assert next(site.home.glob("changes/runs/*/masked/*new.py")).read_text() == f"KEY = '{MASK}'\nMORE = 1\n"
    assert where == "branch" or (site.read("moved.md"), site.read("new.py")) == (MENTION, "MORE = 1\n")
    named = [each.text for each in result.caveats if each.kind == "masked"]
    assert len(named) == (4 if where in ("no repository", "in place") else 0)


@pytest.mark.parametrize(("old", "new"), [("doc.md", "page.md"), ("local.txt", "local.md")])
async def test_a_file_that_speaks_of_a_mask_may_be_renamed_and_reworded(site, old, new):
    async def mine(job):
        (site.workspace / old).unlink()
        site.write(new, f"Keys are {MASK}.\n")
        return Outcome("succeeded", "Done.")

    site.write(old, MENTION)
    commit_all(site)
    async with site.relevo(runners={"mine": mine}) as relevo:
        await relevo.run("Go.", agent="mine", no_worktrees=True)
    assert site.read(new) == f"Keys are {MASK}.\n"


async def test_what_the_user_saves_or_pulls_during_a_command_is_left_as_it_is(site, provider):
    commit_all(site)
    provider.on("[root]", call("shell", command="touch began; sleep 1; until [ -e go ]; do sleep 0.02; done"), "Done.")
    async with site.relevo() as relevo:
        run = await relevo.start("[root] Go.")
        await eventually((site.workspace / "began").exists)
        site.write("win.cfg", redacted := f"key={MASK}\r\n".encode("utf-16"))
        commit_all(site)
        site.write("plain.py", saved := f"# Why {MASK}?\n")
        site.write("go", "")
        result = await run.result()
    assert ((site.workspace / "win.cfg").read_bytes(), site.read("plain.py")) == (redacted, saved)
    assert any("left in plain.py, win.cfg" in each.text for each in result.caveats)


async def test_a_secret_is_not_put_into_another_file_through_a_link(site, provider):
    site.write("private/app.ini", f"key={KEY}\n")
    site.write("public/app.ini", f"key={MASK}\n")
    commit_all(site)
    provider.on("[root]", call("shell", command="rm -r private && ln -s public private"), "Done.")
    await site.run()
    assert site.read("private/app.ini") == f"key={MASK}\n"


async def test_our_agent_hears_at_once_of_a_tools_write_and_may_edit_a_mention(site, provider):
    @tool
    def put(name: str, text: str) -> str:
        """Write a file."""
        return str(site.write(name, text))

    commit_all(site)
    puts = [
        call("put", name=name, text=f"SHOP_KEY={MASK} # {n}") for n, name in enumerate([".env", ".env", "plain.py"])
    ]
    edit = call("edit_file", path="doc.md", old=f"as {MASK}", new=f"like {MASK}")
    provider.on("[root]", *puts, edit, "Done.")
    result = await site.run(tools=[put])
    assert result.status == "complete" and "plain.py was undone" in provider.requests[-1].results[2]
    assert (site.read(".env"), site.read("plain.py")) == (f"SHOP_KEY={KEY} # 1", "KEY = None\n")
    assert site.read("doc.md") == f"A key is shown like {MASK}.\n"
    assert "plain.py" not in site.cli("diff", "last").stdout


@pytest.mark.parametrize("flags", [[], ["--no-worktrees"]])
def test_what_a_killed_worker_left_is_mended_and_its_agent_told_when_the_run_goes_on(site, provider, flags):
    stand_in = StandIn(site)
    commit_all(site)
    worker = site.spawn("run", "Go.", "--agent", "claude-code", *flags)
    stand_in.wait_for_start()
    folder = site.workspace if flags else next(site.home.glob("worktrees/**/plain.py")).parent
    for name in "win.cfg", "plain.py":
        (folder / name).write_text(f"KEY={MASK}\n")
    os.kill(worker.pid, signal.SIGKILL)
    worker.wait()
    stand_in.finish()
    site.cli("resume", "last")
    assert (site.read("win.cfg"), site.read("plain.py")) == (f"KEY={KEY}\n", "KEY = None\n")
    assert "plain.py was undone" in (stand_in.folder / "prompt").read_text()


def test_relevos_own_output_may_go_to_a_file_in_the_workspace(site, provider):
    commit_all(site)
    provider.on("[root]", call("shell", command="printf '[secret:%s]\\n' SHOP_KEY >> out.txt"), "Done.")
    with (site.workspace / "out.txt").open("a") as output:
        assert site.spawn("run", "[root] Go.", stdout=output).wait() == 0
    assert site.read("out.txt") == f"{MASK}\nDone.\n"
