"""MCP servers and coding programs write in the task's worktree, even when given the checkout's path."""

import sys

import pytest
from support import programs
from support.provider import call
from support.repos import commit, edit, later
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


@pytest.mark.parametrize("agent", ["claude-code", "codex"])
async def test_a_coding_programs_file_tool_cannot_write_the_checkout(site, provider, agent):
    programs.install(site, provider)
    commit(site, {".gitignore": "dist/\n", "dist/lib.js": "built\n"})
    stray = programs.writes(agent, str(site.workspace / "stray.txt"), "x")
    provider.on("[job]", stray, programs.runs(agent, "echo more >> dist/lib.js; xargs < dist/lib.js"), "Done.")
    await site.run("", plan=[task("job", "developer", agent=agent, check="false", max_attempts=1)])
    assert "built more" in provider.requests[-1].results[-1]
    assert (site.read("stray.txt"), site.read("dist/lib.js")) == (None, "built\n")
