import os

import pytest
from support.tools import Agent


@pytest.fixture
def repository(agent):
    agent.write("app/a.txt", "one\n")
    agent.write("other.txt", "private\n")
    agent.commit()
    agent.write("app/a.txt", "two\n")
    agent.write("other.txt", "private too\n")
    return agent


async def test_each_command_reads_the_repository(repository):
    assert " M app/a.txt" in await repository("git", command="status")
    assert "-one\n+two" in await repository("git", command="diff", path="app")
    assert "Start" in await repository("git", command="log", options=["--oneline", "-n5"])
    assert "+one" in await repository("git", command="show", revision="HEAD")
    assert await repository("git", command="show", revision="HEAD:app/a.txt") == "one\n[exit 0]"
    assert "1) one" in await repository("git", command="blame", revision="HEAD", path="app/a.txt", options=["-L1,1"])


async def test_a_subfolder_sees_only_itself(repository):
    app = Agent(repository.root / "app")
    for command in ("status", "diff", "show"):
        result = await app("git", command=command)
        assert "a.txt" in result and "other" not in result
    assert await app("git", command="show", revision="HEAD:a.txt") == "one\n[exit 0]"
    assert "outside" in await app.refused("git", command="show", revision="HEAD:../other.txt")


@pytest.mark.parametrize(
    "arguments",
    [
        {"options": ["--output=x"]},
        {"options": ["--no-index"]},
        {"revision": "--output=x"},
        {"revision": ":/x"},
        {"path": ".."},
        {"command": "commit"},
    ],
)
async def test_arguments_that_could_write_or_leave_are_refused(repository, arguments):
    await repository.refused("git", **{"command": "diff"} | arguments)
    assert not (repository.root / "x").exists()


async def test_the_repositorys_own_configuration_runs_nothing(repository):
    repository.write(".gitattributes", "* filter=own diff=own\n")
    for key in ("core.fsmonitor", "filter.own.clean", "diff.own.textconv", "diff.external", "core.pager"):
        repository.git("config", key, "touch ran; cat")
    repository.git("config", "filter.own.required", "true")
    index = (repository.root / ".git/index").read_bytes()
    for command in ("status", "diff", "log", "show", "blame"):
        assert (await repository("git", command=command, path="app/a.txt")).endswith("[exit 0]")
    assert "two" in await repository("search", pattern="two") and "a.txt" in await repository("list_files")
    assert not list(repository.root.rglob("ran")) and (repository.root / ".git/index").read_bytes() == index


async def test_a_file_that_was_only_touched_is_not_a_change(agent):
    file = agent.write("a.txt", "one")
    agent.commit()
    os.utime(file, (1, 1))
    for options in (["--name-only"], ["--stat"], []):
        assert await agent("git", command="diff", options=options) == "[exit 0]"


async def test_outside_a_repository_nothing_is_compared(agent):
    assert "not a git repository" in await agent.refused("git", command="diff", revision="a", path="b")


async def test_a_worktree_shows_its_own_changes(repository):
    repository.git("clone", "-q", ".", "../tree")
    tree = Agent(repository.root.with_name("tree"), checkout=repository.root)
    tree.write("app/a.txt", "three\n")
    assert "-one\n+three" in await tree("git", command="diff")
    assert await tree("search", pattern="three|gitdir") == "app/a.txt:1:three"
