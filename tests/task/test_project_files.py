"""The files that a project already keeps for other agents."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.provider import call, calls
from support.site import delegate, task
from support.written import SAVED_AS

from relevo import Relevo
from relevo.agent.roles import load_roles
from relevo.settings import trust
from relevo.task import skills

SUBAGENT = """---
name: tuner
description: Use when: a query is slow
tools:
  - Read
  - Edit
  - Bash(git log:*)
  - TodoWrite
model: opus # the strongest
color: blue
---
You tune queries.
"""
SERVER = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "support/mcp_server.py")]}


@pytest.fixture
def repo(site, provider):
    subprocess.run(["git", "init", "-q"], cwd=site.workspace, env=site.env, check=True)
    return site


def roles(site):
    return load_roles(site.workspace, site.relevo().settings, ())


def skill(description):
    return f"---\nname: any\ndescription: {description}\n---\nTag it with egret.\n"


async def test_a_subfolder_has_the_tops_instructions_imports_and_skills(repo, provider):
    repo.write("AGENTS.md", "Top rule.")
    repo.write("CLAUDE.md", "@AGENTS.md\nSee @docs/a.md. Ask @ann, not `@docs/quoted.md`.")
    repo.write("docs/a.md", "Imported rule. @../CLAUDE.md @b.md"), repo.write("docs/b.md", "Deeper rule.")
    repo.write("docs/quoted.md", "Quoted rule."), repo.write("web/CLAUDE.md", "Web rule.")
    repo.write(".claude/skills/release/SKILL.md", skill("Cuts a release."))
    paths = ("release/SKILL.md", "release/../../../docs/quoted.md")
    provider.on("", calls(*(("read_file", {"path": f"artifact:skills/{path}"}) for path in paths)), "Done.")
    async with Relevo(workspace=repo.workspace / "web", env=repo.env) as relevo:
        await relevo.run("Go.")
        assert relevo.ignored() == []
    last = provider.requests[-1]
    assert [last.text.count(f"{rule} rule.") for rule in ("Top", "Imported", "Deeper", "Web", "Quoted")] == [1] * 4 + [
        0
    ]
    assert "artifact:skills/release/SKILL.md: Cuts a release." in last.system and "egret" in last.results[0]


def test_what_cannot_be_used_is_named_once_and_stops_nothing(repo, provider):
    (repo.folder / "outside.md").write_text("private")
    repo.write(".gitignore", "local.md"), repo.write("local.md", "private"), repo.write(".env", "A=private")
    repo.write("CLAUDE.md", "Be brief. @../outside.md @local.md @.env @.git/config @gone.md")
    repo.write(".claude/agents/bare.md", "No front matter."), repo.write(".claude/skills/empty/SKILL.md", "")
    (repo.workspace / ".claude/agents/linked.md").symlink_to(repo.folder / "outside.md")
    repo.write(".mcp.json", "{,}")
    provider.on("", "Done.")
    said = repo.cli("run", "Go.").stderr
    named = (
        "outside.md",
        "local.md",
        ".env",
        ".git/config",
        "gone.md",
        "bare.md",
        "SKILL.md",
        "linked.md",
        ".mcp.json",
    )
    assert [said.count(f"/{name}:") for name in named] == [1] * len(named)
    assert "Be brief." in provider.requests[0].system and "private" not in provider.requests[0].text


async def test_a_folders_instructions_come_once_the_agent_works_there(repo, provider):
    repo.write(".gitignore", "vendor"), repo.write("vendor/AGENTS.md", "Vendor rule."), repo.write("vendor/a", "")
    repo.write("web/AGENTS.md", "Web rule."), repo.write("web/src/a", ""), repo.write("web/b", "")
    reads = [call("read_file", path=path) for path in ("vendor/a", "web/src/a", "web/b")]
    provider.on("", *reads, "Done.")
    await repo.run()
    assert [request.text.count(" rule.") for request in provider.requests] == [0, 0, 1, 1]
    assert len({request.system for request in provider.requests}) == 1


@pytest.mark.parametrize("first", [call("shell", command="ls web"), call("search", pattern="x")])
async def test_an_agent_that_reads_no_file_hears_once_which_folders_have_instructions(repo, provider, first):
    repo.write("AGENTS.md", "Top."), repo.write("web/claude.md", "Web."), repo.write("db/.claude/CLAUDE.md", "Db.")
    subprocess.run(["git", "add", "."], cwd=repo.workspace, env=repo.env, check=True)
    provider.on("", first, call("shell", command="true"), "Done.")
    await repo.run()
    assert [request.text.count("of their own: db/, web/.") for request in provider.requests] == [0, 1, 1]


def test_a_skill_is_read_again_only_once_it_has_changed(repo, monkeypatch):
    monkeypatch.setattr(skills, "COARSEST_TICK_SECONDS", -1)
    file = repo.write(".claude/skills/release/SKILL.md", skill("Cuts a release."))
    (first,) = skills.load_skills(repo.workspace, [])
    assert skills.load_skills(repo.workspace, [])[0] is first
    file.write_text(skill("Cuts a hotfix."))
    assert [each.description for each in skills.load_skills(repo.workspace, [])] == ["Cuts a hotfix."]
    file.unlink()
    file.symlink_to(repo.folder / "elsewhere.md")
    (repo.folder / "elsewhere.md").write_text(skill("Cuts a hotfix."))
    assert skills.load_skills(repo.workspace, problems := []) == [] and "outside the repository" in problems[0]


async def test_a_skill_that_links_to_a_key_does_not_show_its_first_line(repo, provider):
    repo.write(".gitignore", "key.txt"), repo.write("key.txt", "heron"), repo.write(".claude/skills/a/notes", "")
    (repo.workspace / ".claude/skills/a/SKILL.md").symlink_to("../../../key.txt")
    provider.on("", "Done.")
    await repo.run()
    assert "heron" not in provider.requests[0].text


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_a_subagent_only_reads_until_it_is_trusted(repo, saved):
    repo.write(".claude/agents/db/Any.MD", saved(SUBAGENT))
    role = roles(repo)["tuner"]
    assert (role.access, role.model_family, role.description) == ("read", None, "Use when: a query is slow")
    assert (role.tools, role.commands) == (("read_file", "shell", "ask_human"), ("git log",))
    trust(repo.workspace, repo.env)
    role = roles(repo)["tuner"]
    assert (role.access, role.model_family, "edit_file" in role.tools) == ("write", "opus", True)


def test_an_untrusted_subagent_replaces_no_role(repo):
    repo.write(".claude/agents/a.md", "---\nname: debugger\ndisallowedTools: Bash\n---\nMine.")
    assert (roles(repo)["debugger"].source, roles(repo)["claude-debugger"].access) == ("built-in", "read")
    trust(repo.workspace, repo.env)
    role = roles(repo)["debugger"]
    assert (role.prompt, role.access, "shell" in role.tools) == ("Mine.", "write", False)


async def test_a_subagents_model_is_chosen_among_the_runs_own(site, provider):
    site.write(".claude/agents/a.md", "---\nname: a\ntools: Read\nmodel: opus\n---\nMine.")
    provider.on("", "Done.")
    for _ in range(2):
        await site.run("", plan=[task("job", "a")], subagent_model=["openai/small", "openai/large"])
        trust(site.workspace, site.env)
    assert [request.model for request in provider.requests] == ["small", "large"]


async def test_each_server_and_subagent_is_trusted_by_itself_and_lapses_nothing(repo, provider):
    repo.write(".relevo/config.toml", "allow_network = true")
    server = SERVER | {"env": {"API_TOKEN": "heron-0123456789abcdef", "MODE": "${MODE:-plain}"}}
    repo.write(".mcp.json", json.dumps({"mcpServers": {"my.docs": server}}))
    assert not repo.relevo().settings.mcp and any(".mcp.json" in line for line in repo.relevo().ignored())
    assert any("my_docs" in line for line in trust(repo.workspace, repo.env))
    repo.write(".mcp.json", json.dumps({"mcpServers": {"my.docs": server, "new": SERVER}}))
    repo.write(".claude/agents/a.md", SUBAGENT)
    settings = repo.relevo().settings
    assert settings.options.allow_network and list(settings.mcp) == ["my_docs"]
    assert settings.mcp["my_docs"].env["MODE"] == "plain" and roles(repo)["tuner"].access == "read"
    provider.on("", call("read_file", path=".mcp.json"), "Done.")
    await repo.run()
    assert any(tool.startswith("my_docs_") for tool in provider.requests[0].tools)
    assert "heron-0123" not in provider.requests[1].text


async def test_hundreds_of_skills_and_roles_cost_little_and_can_all_be_found(repo, provider):
    provider.on("[few]", "Done.")
    await repo.run("[few]")
    for number in range(500):
        repo.write(f".claude/skills/skill-{number}/SKILL.md", skill(f"Does job {number}. " * 20))
        repo.write(f".claude/agents/role-{number}.md", f"---\ndescription: {'Knows much. ' * 20}\n---\nI am {number}.")
    lists = [("read_file", {"path": f"artifact:{name}", "offset": 490}) for name in ("skills", "roles")]
    provider.on("[root]", calls(*lists), delegate(task("job", "role-499")), "Done.")
    provider.on("[job]", "Done.")
    await repo.run()
    first, second, _ = provider.of("[root]")
    assert first.size - provider.of("[few]")[0].size < 12_000
    assert "Does job 99." in second.results[0] and "role-99 (read)" in second.results[1]
    assert "I am 499." in provider.of("[job]")[0].system
