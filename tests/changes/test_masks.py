import os
import signal

import pytest
from support.programs import commit_all
from support.provider import call
from support.site import task, wait_until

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


@pytest.mark.parametrize("where", ["no repository", "in place", "worktree", "branch"])
async def test_a_runner_leaves_no_mask_and_no_secret_where_there_was_none(site, where):
    seen = {}

    async def mine(job):
        root = job.workspace.root
        if job.claim.notes:
            seen.update({path.name: path.read_bytes() for path in root.iterdir() if path.is_file()})
            return Outcome("succeeded", job.claim.notes[0].text)
        for name in ".env", "local.ini", "local.new", "plain.py", "new.py":
            (root / name).write_text(f"SHOP_KEY={MASK}\nMORE=1\n")
        (root / "win.cfg").write_bytes(f"shop={MASK}\r\n".encode("utf-16"))
        (root / "doc.md").write_text(f"{MENTION}So is {MASK}!\n")
        (root / "moved.md").write_text(MENTION)
        return Outcome("succeeded", "Done.")

    if where != "no repository":
        commit_all(site)
    options = {"no_worktrees": where == "in place"} | ({"branch": "night"} if where == "branch" else {})
    async with site.relevo(runners={"mine": mine}) as relevo:
        result = await relevo.run("", plan=[task("job", "developer")], agent="mine", **options)
    del seen[".gitignore"]
    assert seen == {
        ".env": f"SHOP_KEY={KEY}\nMORE=1\n".encode(),
        "local.ini": b"kept\n",
        "plain.py": b"KEY = None\n",
        "win.cfg": f"shop={KEY}\r\n".encode("utf-16"),
        "doc.md": f"{MENTION}So is {MASK}!\n".encode(),
        "moved.md": MENTION.encode(),
    }
    assert result.status == "complete" and result.answer.count("was undone") == 4
    assert next(site.home.glob("changes/runs/*/masked/new.py")).read_text() == f"SHOP_KEY={MASK}\nMORE=1\n"
    assert site.read("new.py") is None and (where == "branch" or site.read("moved.md") == MENTION)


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
def test_what_a_killed_worker_left_is_mended_when_the_run_goes_on(site, provider, flags):
    site.write(
        "go.sh", f"printf 'SHOP_KEY=[secret:%s]\\n' SHOP_KEY | tee plain.py > .env; touch {site.folder}/wrote; sleep 60"
    )
    commit_all(site)
    provider.on("[job]", call("shell", command="sh go.sh"), "Done.", "Done again.")
    (plan := site.folder / "plan.yaml").write_text("tasks: [{name: job, role: developer, objective: '[job]'}]")
    worker = site.spawn("run", "--plan", plan, "--no-sandbox", *flags)
    wait_until((site.folder / "wrote").exists)
    os.kill(worker.pid, signal.SIGKILL)
    worker.wait()
    site.cli("resume", "last")
    assert (site.read(".env"), site.read("plain.py")) == (f"SHOP_KEY={KEY}\n", "KEY = None\n")
    assert "plain.py was undone" in provider.requests[-1].text


def test_relevos_own_output_may_go_to_a_file_in_the_workspace(site, provider):
    commit_all(site)
    provider.on("[root]", call("shell", command="printf '[secret:%s]\\n' SHOP_KEY >> out.txt"), "Done.")
    with (site.workspace / "out.txt").open("a") as output:
        assert site.spawn("run", "[root] Go.", stdout=output).wait() == 0
    assert site.read("out.txt") == f"{MASK}\nDone.\n"
