import pytest
from support.tools import SECRET, Agent

from relevo.workspace import search


@pytest.mark.parametrize("in_git", [True, False])
async def test_ignored_files_are_left_out_unless_named(agent, in_git):
    agent.write(".gitignore", "build/\n")
    agent.write("src/a.py", "one\nneedle 42\n")
    if in_git:
        agent.commit()
    agent.write("new.py", "\ufeffneedle 7\r\n")
    agent.write("build/out.py", "needle 1\n")
    assert await agent("list_files") == ".gitignore\nnew.py\nsrc/a.py"
    assert await agent("search", pattern=r"needle \d+") == "new.py:1:needle 7\nsrc/a.py:2:needle 42"
    for path in ("build", "build/out.py"):
        assert await agent("search", pattern="needle", path=path) == "build/out.py:1:needle 1"


async def test_a_subfolder_obeys_the_rules_above_it_and_nested_repositories_are_seen(agent):
    agent.write(".gitignore", "*.log\n")
    agent.write("top.py", "needle")
    agent.commit()
    agent.write(".git/info/exclude", "mine\n")
    for name in ("app/a.py", "app/a.log", "app/mine", "app/lib/b.py"):
        agent.write(name, "needle")
    Agent(agent.root / "app/lib").commit()
    app = Agent(agent.root / "app")
    assert await app("list_files") == "a.py\nlib/b.py"
    assert await app("search", pattern="needle") == "a.py:1:needle\nlib/b.py:1:needle"


async def test_globs(agent):
    for name in ("a.py", "src/b.py", "src/deep/c.ts", "src/[id].ts"):
        agent.write(name, "")
    expected = {
        "*.py": "a.py src/b.py",
        "**/*.py": "a.py src/b.py",
        "./*.py": "a.py",
        "src/*.py": "src/b.py",
        "src/**/?.{py,ts}": "src/b.py src/deep/c.ts",
        "[!a].py": "src/b.py",
        "deep": "src/deep/c.ts",
        "src/deep/": "src/deep/c.ts",
        "src/[id].ts": "src/[id].ts",
        str(agent.root / "src/deep"): "src/deep/c.ts",
    }
    assert {glob: " ".join((await agent("list_files", pattern=glob)).split()) for glob in expected} == expected
    assert "not a glob" in await agent.refused("list_files", pattern="{a")


async def test_the_first_hundred_are_shown_and_the_rest_counted(agent):
    for number in range(130):
        agent.write(f"many/{number}", "hit\nhit\n")
    agent.write("top", "")
    found, listed = (await agent("search", pattern="hit")).split("\n"), (await agent("list_files")).split("\n")
    assert len(found) == 101 and found[-1].startswith("[160 more")
    assert listed[-2] == "top" and listed[-1].startswith("[31 more, most in many/ (31)")


async def test_odd_lines_and_names_stay_short_and_masked(agent):
    agent.write("min.js", "x" * 1_000_000 + f"needle{'y' * 185}{SECRET}" + "z" * 1000)
    agent.write("two\nlines", b"caf\xe9 needle\n")
    found = await agent("search", pattern="needle")
    assert len(found) < 450 and "xneedley" in found and SECRET[:8] not in found
    assert "two\nlines:1:caf� needle" in found


async def test_a_pattern_is_never_an_option_and_a_broken_one_is_explained(agent):
    agent.write("a", "--help me")
    assert await agent("search", pattern="--help") == "a:1:--help me"
    assert "parenthesis" in await agent.refused("search", pattern="(")
    assert "No such file" in await agent.refused("search", pattern="a", path="gone")


async def test_a_slow_search_is_stopped(agent, monkeypatch):
    monkeypatch.setattr(search, "SECONDS", 0)
    assert "Stopped after" in await agent.refused("search", pattern="a")


async def test_relevos_own_data_in_the_workspace_is_not_listed(agent):
    for name in "state/ledger", "state.py":
        agent.write(name, "")
    assert await Agent(agent.root, hidden=(agent.root / "state",))("list_files") == "state.py"


async def test_git_gets_the_environment_of_the_workspace(agent, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/ignore").write_text("private.txt\n")
    for name in "private.txt", "public.txt":
        (agent.root / name).write_text("hit\n")
    at_home = Agent(agent.root, home=home)
    assert await at_home("list_files") == "public.txt"
    assert await at_home("search", pattern="hit") == "public.txt:1:hit"


async def test_context_and_files_only(agent):
    (
        agent.write("src/a", f"one\nhit\n{SECRET}\nfour\nfive\nhit\n"),
        agent.write("src/b", "hit\n"),
        agent.write("src/c", ""),
    )
    around = "src/a-1-one|src/a:2:hit|src/a-3-[secret:SHOP_TOKEN]|--|src/a-5-five|src/a:6:hit|--|src/b:1:hit"
    assert await agent("search", pattern="hit", path="src", context=1) == around.replace("|", "\n")
    assert await agent("search", pattern="hit", path="src", files_only=True, context=1) == "src/a\nsrc/b"


@pytest.mark.parametrize("bom", ["\ufeff", ""])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
async def test_utf_16_is_searched(agent, encoding, bom):
    agent.write("win/a.rc", f"{bom}first line\r\ncafé {SECRET}\r\n".encode(encoding)), agent.write("b", "café")
    assert await agent("search", pattern="café") == "b:1:café\nwin/a.rc:2:café [secret:SHOP_TOKEN]"
    assert await agent("search", pattern="^first", path="win/a.rc") == "win/a.rc:1:first line"
