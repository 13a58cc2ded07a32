import subprocess

import pytest
from support.provider import call
from support.site import delegate, task

from relevo.workspace.git import state


def git(site, *words):
    named = ["git", "-c", "user.name=T", "-c", "user.email=t@example.com"]
    subprocess.run([*named, *words], cwd=site.workspace, env=site.env, check=True, capture_output=True)


@pytest.fixture
def repo(site):
    site.write("a.txt", "old\n")
    git(site, "init", "-b", "trunk")
    git(site, "add", ".")
    git(site, "commit", "-m", "Start")
    return site


async def test_a_follow_up_hears_its_own_terms_under_the_same_system_prompt(repo, provider):
    provider.on("", "Done.")
    first = await repo.run("Look.")
    repo.write("a.txt", "new\n")
    await repo.run("Again.", session=first.run_id, check=["true # heron"], allow_network=True)
    before, after = provider.requests
    assert before.system == after.system and before.body["tools"] == after.body["tools"]
    assert "no network" in before.system and "on the branch trunk, with nothing uncommitted" in before.prompt
    assert all(told in after.history[-1][1] for told in ("M a.txt", "true # heron", "use the network"))


async def test_writers_in_worktrees_share_a_system_prompt_and_hear_of_the_runs_check(repo, provider):
    provider.on("[root]", delegate(task("a", "developer"), task("b", "developer")), "Done.")
    provider.on("", "Done.")
    await repo.run(check=["true # heron"], branch="egret")
    (a,), (b,) = provider.of("[root]")[:1], provider.requests[1:2]
    assert "branch egret" in a.prompt and "true # heron" in b.prompt and "private copy" in b.system
    assert b.system == provider.requests[2].system


def test_a_large_repository_gives_its_branch_and_starts_no_git(repo, monkeypatch):
    monkeypatch.setattr(state, "MOST_INDEX_BYTES", 10)
    monkeypatch.setattr(subprocess, "Popen", None)
    assert state.state_of(repo.workspace, repo.env) == ("trunk", None)


def test_the_repositorys_own_filters_are_not_run(repo):
    repo.write(".gitattributes", "* filter=own\n")
    git(repo, "config", "filter.own.clean", "touch ran; cat")
    repo.write("a.txt", "new\n")
    assert state.state_of(repo.workspace, repo.env) == ("trunk", None) and repo.read("ran") is None


def test_a_follow_up_hears_once_of_an_undo_and_of_its_reversal(repo, provider):
    provider.on("[root]", call("write_file", path="b.txt", content="new"), "Done.")
    run = repo.json("run", "[root]")["run_id"]
    repo.cli("undo", run)
    for _ in range(2):
        repo.cli("run", "--session", run, "Go on.")
        assert provider.requests[-1].text.count("undid your earlier edits") == 1
    repo.cli("apply", run)
    repo.cli("run", "--session", run, "Go on.")
    assert "put back your edits to these files: b.txt" in provider.requests[-1].text


def test_a_resumed_root_hears_of_an_undo_and_of_what_is_now_allowed(repo, provider):
    provider.on("[root]", call("write_file", path="b.txt", content="new"), "So far.", "Done.")
    run = repo.json("run", "[root]", "--max-turns", "1", status=3)["run_id"]
    repo.cli("undo", run)
    repo.cli("resume", run, "--max-turns", "9", "--allow-port", "5432")
    assert all(told in provider.requests[-1].text for told in ("undid your earlier edits", "localhost:5432"))


async def test_long_scripts_do_not_hide_from_the_root_how_a_later_command_ended(site, provider):
    scripts = [call("shell", command=f"cat <<END\n{number} {'text ' * 50}\nEND") for number in range(8)]
    provider.on("[root]", delegate(task("a", "developer")), "Done.")
    provider.on("[a]", *scripts, call("shell", command="exit 3"), "Done.")
    await site.run()
    assert "ran `exit 3`: exit 3" in provider.of("[root]")[1].results[0]


async def test_a_root_hears_of_the_users_limit_before_it_chooses_to_delegate(site, provider):
    provider.on("", "Done.")
    await site.run("Look.", max_tokens=40_000)
    await site.run("Look.")
    limited, usual = provider.requests
    assert "may spend 40,000 tokens in all" in limited.prompt and "may spend" not in usual.prompt
