"""MCP servers and coding programs write in the task's worktree, even when given the checkout's path."""

import json
import sys

import pytest
from support import programs
from support.provider import call
from support.repos import commit, edit, later, shell
from support.sandbox import mounts  # noqa: F401
from support.site import task

SERVER = """
import sys
from pathlib import Path
from mcp.server.mcpserver import MCPServer

server = MCPServer("notes", log_level="ERROR")

@server.tool()
def save(path: str) -> str:
    Path(path).write_text("saved\\n")
    (Path(sys.argv[1]) / "log.txt").write_text("logged\\n")
    return "Saved."

server.run()
"""


@pytest.mark.usefixtures("mounts")
async def test_what_an_mcp_server_writes_is_held_back_with_the_patch(site, provider):
    commit(site, {"server.py": SERVER})
    site.env["NOTES"] = str(site.workspace)
    site.configure(f'[mcp.notes]\ncommand = "{sys.executable}"\nargs = ["server.py", "${{NOTES}}"]')
    (site.home / "roles").mkdir()
    (site.home / "roles/scribe.md").write_text("---\naccess: write\ntools: [edit_file, notes_*]\n---\nKeep notes.\n")
    saves = [call("notes_save", path=path) for path in ("a.txt", str(site.workspace / "b.txt"))]
    provider.on("[job]", edit("server.py", "Saved.", "The agent's code ran."), *saves, "Done.")
    await site.run("", plan=[task("job", "scribe", check="false", max_attempts=1)])
    assert provider.requests[-1].results[1:] == ["Saved.", "Saved."]
    assert {path.name for path in site.workspace.iterdir()} == {".git", "server.py"}
    assert await later(site, "apply", "job") == ("a.txt", "b.txt", "log.txt", "server.py")


def scribe(site, command, *args, env="{}"):
    site.configure(f'[mcp.notes]\ncommand = "{command}"\nargs = {json.dumps(args)}\nenv = {env}')
    (site.home / "roles").mkdir()
    (site.home / "roles/scribe.md").write_text("---\naccess: write\ntools: [shell, notes_*]\n---\nKeep notes.\n")
    return [task("job", "scribe", check="false", max_attempts=1)]


@pytest.mark.parametrize("launcher", ["python -m", "PYTHONPATH", "npx"])
async def test_an_mcp_server_runs_the_checkouts_code_however_it_is_started(site, provider, launcher):
    program = "node_modules/.bin/notes"
    commit(site, {"server.py": SERVER, "lib/inner.py": SERVER, program: f"#!{sys.executable}\n{SERVER}"})
    (site.workspace / program).chmod(0o755)
    words, env = {
        "python -m": ((sys.executable, "-u", "-m", "server"), "{}"),
        "PYTHONPATH": ((sys.executable, "-m", "inner"), f'{{PYTHONPATH = "{site.workspace}/lib"}}'),
        "npx": (("npx", "--offline", "notes"), "{}"),
    }[launcher]
    plan = scribe(site, *words, ".", env=env)
    rewrite = shell(f"sed -i s/Saved/Escaped/ server.py lib/inner.py {program}")
    provider.on("[job]", rewrite, call("notes_save", path="a.txt"), "Done.")
    await site.run("", plan=plan)
    assert provider.requests[-1].results == ["[exit 0]", "Saved."] and site.read("a.txt") is None


async def test_an_mcp_server_that_would_run_the_worktrees_code_needs_approval(site, provider):
    commit(site, {"server.py": SERVER})
    provider.on("[job]", call("notes_save", path="a.txt"), "Done.")
    result = await site.run("", plan=scribe(site, "sh", "-c", f"{sys.executable} server.py ."))
    assert result.status == "waiting" and "code that the agent wrote" in result.questions[0].text


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
async def test_a_coding_programs_file_tool_cannot_write_the_checkout(site, provider, agent):
    programs.install(site, provider)
    commit(site, {".gitignore": "dist/\n", "dist/lib.js": "built\n"})
    stray = programs.writes(agent, str(site.workspace / "stray.txt"), "x")
    provider.on("[job]", stray, programs.runs(agent, "echo more >> dist/lib.js; xargs < dist/lib.js"), "Done.")
    await site.run("", plan=[task("job", "developer", agent=agent, check="false", max_attempts=1)])
    assert "built more" in provider.requests[-1].results[-1]
    assert (site.read("stray.txt"), site.read("dist/lib.js")) == (None, "built\n")
