import subprocess
import sys

import pytest
from support.written import SAVED_AS, TOOLS, Desk, refusal, write

from relevo.agent.roles import ignored_roles, load_roles, route
from relevo.settings import trust

WRITERS = {"developer", "tester", "debugger", "refactorer", "frontend", "api", "database", "devops", "data", "docs"}
READERS = {"researcher", "reviewer", "security", "architect", "performance"}


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def roles(desk):
    return load_roles(desk.workspace, desk.settings(), TOOLS)


def role(keys=""):
    return f"---\n{keys}\n---\nWork.\n"


def test_the_built_in_roles(desk):
    found = roles(desk)
    assert {name: r.access for name, r in found.items()} == dict.fromkeys(WRITERS, "write") | dict.fromkeys(
        READERS, "read"
    )
    for r in found.values():
        assert {"read_file", "ask_human"} <= set(r.tools) <= set(TOOLS)
        assert r.keywords and 0 < len(r.description.split()) <= 8 and 600 < len(r.prompt) < 1150


def test_a_plain_run_imports_no_regex_or_schema_engine(desk):
    script = """
import os, sys, pathlib
from relevo.settings import load_settings
from relevo.agent.roles import load_roles
from relevo.flows import load_flows, narrow
settings = load_settings(pathlib.Path(), os.environ)
load_roles(pathlib.Path(), settings, ())
narrow(load_flows(pathlib.Path(), settings, ()), "Audit this.", None)
print({"pydantic_core", "jsonschema"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], env=desk.env, cwd=desk.workspace) == b"set()\n"


@pytest.mark.parametrize(
    ("objective", "name"),
    [
        ("Add tests for the parser", "tester"),
        ("Implement the export", "developer"),
        ("Add percent(value) to number.py with a test in tests/test_number.py; export it.", "developer"),
        ("Add a --quiet flag. Document it in the README and the changelog.", "developer"),
        ("In parser.py, add tests with pytest", "tester"),
        ("Fix the security vulnerability in login", "debugger"),
        ("Find injection in the handlers", "security"),
        ("Please review the database schema and its migrations", "reviewer"),
        ("List the API endpoints", "researcher"),
        ("The README is stale", "docs"),
        ("The latest prefix is rapid", "researcher"),
    ],
)
def test_routing(desk, objective, name):
    assert route(objective, roles(desk)).name == name


def test_the_default_route_only_reads_even_if_the_researcher_was_made_a_writer(desk):
    desk.users("roles/researcher.md", role("access: write"))
    assert route("Hello", roles(desk)).access == "read"


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
def test_a_role_reads_the_same_however_it_was_saved(desk, saved):
    keys = "keywords: [on, 404, C++]\ntools: read_file, shell\ncommands:\n  - git log\n  - true\nmax_turns: 7"
    desk.own("Roles/Historian.MD", saved(role(keys)))
    desk.own("Roles/README.md", "Our roles.")
    found = route("Is this c++?", roles(desk))
    assert (found.name, found.prompt, found.keywords) == ("historian", "Work.", ("on", "404", "C++"))
    assert (found.tools, found.commands, found.max_turns) == (("read_file", "shell"), ("git log", "true"), 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (role("description: x\ntool: [shell]"), ":3: tool is not a known key: did you mean tools?"),
        (role("tools: [read_fil]"), ":2: tools has the unknown tool 'read_fil': did you mean read_file?"),
        (role("tools: [github_*]"), "unknown tool"),
        (role("tools: ['*_file']"), "broken pattern"),
        (role("tools: [delegate]"), "only the root"),
        (role("tools: [edit_file]"), "access: write"),
        (role("access: rw"), "must be read or write"),
        (role("commands:"), "commands has no value"),
        (role("commands: ls, cat"), "several commands"),
        (role("max_tokens: -7"), "max_tokens must be"),
        (role("name: other"), "differs from the file's name"),
        ("Work.\n", "no front matter"),
        ("---\naccess: read\n---\n", "no prompt"),
    ],
)
def test_a_fault_names_its_place_and_cause(desk, text, message):
    path = desk.own("roles/x.md", text)
    found = refusal(roles, desk)
    assert found.startswith(str(path)) and message in found


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("reviewer", ""),
        ("x", "access: write"),
        ("x", "model: a/b"),
        ("x", "agent: codex"),
        ("x", "tools: [sql]"),
        ("x", "tools: ['*']"),
        ("x", "tools: [github_*]"),
        ("x", "max_turns: 201"),
    ],
)
def test_a_role_that_could_widen_a_run_waits_for_trust(desk, name, keys):
    desk.own("config.toml", 'mcp.github.command = "serve"')
    plain = roles(desk)
    path = desk.own(f"roles/{name}.md", role(keys))
    assert roles(desk) == plain
    assert ["relevo trust" in note for note in ignored_roles(desk.workspace, desk.settings())] == [True]
    assert f"role {name}" in trust(desk.workspace, desk.env)
    assert roles(desk)[name].source == str(path) and not ignored_roles(desk.workspace, desk.settings())


def test_a_role_edited_after_the_settings_were_loaded_is_not_trusted(desk):
    desk.own("roles/x.md", role())
    trust(desk.workspace, desk.env)
    settings = desk.settings()
    desk.own("roles/x.md", role("access: write"))
    assert "x" not in load_roles(desk.workspace, settings, TOOLS)


def test_an_untrusted_link_cannot_send_an_outside_file_to_the_model(desk, tmp_path):
    desk.own("roles/README.md", "").with_name("x.md").symlink_to(write(tmp_path / "private.md", role()))
    assert "x" not in roles(desk)
