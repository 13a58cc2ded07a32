import json
import re
import sys

import msgspec
import pytest
from support.tools import SECRET, Agent

from relevo.domain.errors import Pending
from relevo.domain.messages import Observation
from relevo.domain.roles import Role
from relevo.tools import testing
from relevo.tools.builtin import builtin_tools

CORE = ["read_file", "write_file", "edit_file", "list_files", "search", "shell"]
COMMANDS = {"shell", "run_tests", "run_code"}


async def test_a_command_gives_its_output_and_how_it_ended(agent):
    assert await agent("shell", command="cat; echo out; echo err >&2; exit 3") == "out\nerr\n[exit 3]"
    assert "[timed out]" in await agent("shell", command="sleep 60", timeout=0.1)
    assert agent.context.observed[1] == Observation("ran", "sleep 60", "timed out")


async def test_long_output_shows_its_ends_and_keeps_the_rest(agent):
    result = await agent("shell", command="seq 20000")
    assert result.startswith("1\n2\n") and "20000\n" in result and result.endswith("[exit 0]") and len(result) < 16_200
    address = re.search(r"artifact:\w+", result)[0]
    assert (await agent("read_file", path=address, offset=9000)).startswith("9000\t9000\n")


async def test_a_command_that_holds_a_mask_is_not_run(agent):
    mask = agent.context.workspace.secrets.mask(SECRET)
    assert "mask" in await agent.refused("shell", command=f"echo '{mask}' > a")
    assert "mask" in await agent.refused("run_code", code=f"open('a', 'w').write('{mask}')")
    assert not (agent.root / "a").exists()


async def test_a_role_runs_only_its_commands_and_with_no_shell(tmp_path):
    agent = Agent(tmp_path, role=Role(name="r", prompt="", access="write", commands=("echo hello",)))
    assert "echo hello" in agent.tools["shell"].spec.description
    assert await agent("shell", command="echo hello '|' $(touch a)") == "hello | $(touch a)\n[exit 0]"
    for command in ("echo bye", "echo hello; touch a", "A=1 echo hello", "echo hello > a", "echo hello '", ""):
        await agent.refused("shell", command=command)
    assert not (tmp_path / "a").exists()


async def test_the_network_needs_approval_unless_it_is_allowed(agent):
    call = {"command": "pip install x", "network": True}
    shell = agent.tools["shell"]
    assert await shell.approval({"command": "ls"}, agent.context) is None
    assert (
        str(await shell.approval(call, agent.context))
        == 'shell(command="pip install x", network=true) needs approval: it would use the network.'
    )
    assert await shell.approval(call, Agent(agent.root, allow_network=True).context) is None


async def test_every_command_needs_approval_where_no_sandbox_works(agent, monkeypatch):
    async def unavailable(self):
        return "unavailable"

    monkeypatch.setattr(type(agent.context.workspace), "confinement", unavailable)
    for name in COMMANDS:
        assert "no sandbox" in (await agent.tools[name].approval({}, agent.context)).why


async def test_a_snippet_runs_in_the_workspace(agent):
    agent.write("local.py", "ANSWER = 42")
    assert await agent("run_code", code="import local; print(local.ANSWER)") == "42\n[exit 0]"


async def test_failures_come_first(tmp_path):
    agent = Agent(tmp_path, test_command=f"{sys.executable} -m pytest -q --disable-plugin-autoload")
    agent.write("test_a.py", "def test_good(): pass\ndef test_bad(): assert 1 == 2\n")
    assert (await agent("run_tests")).startswith("Failures:\nFAILED test_a.py::test_bad")
    assert "1 passed, 1 deselected" in await agent("run_tests", args=["-k", "not bad"])


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"README.md": ""}, None),
        ({"pyproject.toml": "[tool.pytest]", ".venv/bin/python": ""}, ".venv/bin/python -m pytest -q"),
        (
            {"tests/test_a.py": "class A(TestCase): ...", ".venv/bin/python": ""},
            ".venv/bin/python -m unittest discover -s tests",
        ),
        ({"test_a.py": "def test(): ..."}, "python3 -m pytest -q"),
        ({"package.json": "\ufeff" + json.dumps({"scripts": {"test": "jest"}})}, "npm test"),
        ({"package.json": json.dumps({"scripts": {"test": "jest"}}), "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": json.dumps({"scripts": {"test": "echo no test specified"}})}, None),
        ({"package.json": "[", "Cargo.toml": ""}, "cargo test"),
        ({"Cargo.toml": "", "tests/gen_test_data.py": ""}, "cargo test"),
        ({"go.mod": ""}, "go test ./..."),
        ({"Makefile": "all:\ntest: all\n"}, "make test"),
        ({"Makefile": "check: all\n", "config.status": ""}, "make check"),
        ({"Makefile": "check: lint\n"}, None),
    ],
)
def test_the_test_command_is_detected(agent, monkeypatch, files, command):
    monkeypatch.setenv("PATH", str(agent.root))
    for name, text in files.items():
        agent.write(name, text)
    assert testing.test_command(agent.root, agent.context.settings) == command


async def test_a_question_goes_to_the_person_and_may_wait(agent):
    async def ask(question, options):
        if not options:
            raise Pending("a person")
        return options[1]

    agent.context.ask = ask
    assert await agent("ask_human", question="Which?", options=["a", "b"]) == "b"
    with pytest.raises(Pending):
        await agent("ask_human", question="Which?")


def test_only_the_tools_that_can_work_are_offered(agent):
    assert list(agent.tools) == [*CORE, "run_tests", "run_code", "git", "fetch", "ask_human"]
    assert list(builtin_tools(None, agent.context.settings, None)) == ["ask_human"]
    reading = Agent(agent.root, read_only=True).tools
    assert reading.keys() >= COMMANDS and all(tool.read_only for tool in reading.values())
    online = Agent(agent.root, read_only=True, allow_network=True).tools
    assert {name for name, tool in online.items() if not tool.read_only} == COMMANDS
    assert not {*COMMANDS, "write_file"} & Agent(agent.root, role=Role(name="r", prompt="")).tools.keys()


def test_the_core_tools_cost_few_tokens(agent):
    assert len(msgspec.json.encode([agent.tools[name].spec for name in CORE])) < 2000


async def test_an_approved_network_call_may_install_packages_and_no_other_may(agent):
    agent.write(".venv/pyvenv.cfg", "")
    agent.write(".env", "A=1\n")
    call = {"command": "touch .venv/package; echo B=2 > .env", "network": True}
    assert "could change .venv" in (await agent.tools["shell"].approval(call, agent.context)).why
    await agent("shell", command=call["command"])
    await Agent(agent.root, allow_network=True)("shell", **call)
    assert not (agent.root / ".venv/package").exists()
    await agent("shell", **call)
    assert (agent.root / ".venv/package").exists()
    assert (agent.root / ".env").read_text() == "A=1\n"


async def test_colours_are_left_out_and_hide_no_failure_or_secret(tmp_path):
    agent = Agent(tmp_path, test_command="cat out; exit 1")
    (agent.root / "out").write_text(f"\x1b[31mFAILED\x1b[0m test_a {SECRET[:5]}\x1b[1m{SECRET[5:]}\n")
    result = await agent("run_tests")
    assert result.startswith("Failures:\nFAILED test_a") and "\x1b" not in result and SECRET not in result


async def test_a_browser_takes_a_screenshot_in_the_sandbox(agent):
    shoot = "chromium --headless --no-sandbox --disable-background-networking --screenshot=$TMPDIR/a.png about:blank"
    assert (await agent("shell", command=f"{shoot} && test -s $TMPDIR/a.png")).endswith("[exit 0]")


async def test_a_missing_desktop_bus_is_not_blamed_on_the_network(agent):
    assert "network" not in await agent("shell", command="echo Failed to connect to the bus; exit 1")
