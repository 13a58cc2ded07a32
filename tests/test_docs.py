"""The manual's examples, run against the product."""

import ast
import asyncio
import re
import shlex
import sys
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.provider import call
from support.repos import commit, git

from relevo.cli.arguments import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(*languages):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, (language, code) in enumerate(re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M))
        if language in languages and not code.startswith("on:")  # a GitHub workflow: see test_remote_branch.py
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], anchor


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("code", blocks("sh", "console"))
def test_commands_have_only_flags_that_exist(code):
    for command in re.findall(r"(?:^|[ |])relevo(?! -- )( .*|$)", re.sub(r"(?m)(#|createdb).*", "", code), re.M):
        assert parse(list(takewhile(lambda word: word not in ("&", ">", "|"), shlex.split(command)))).handler


@pytest.mark.parametrize("code", blocks("toml"))
def test_settings_are_valid(site, code):
    before = site.relevo().settings
    site.configure(code)
    assert site.relevo().settings != before


@pytest.mark.parametrize("code", blocks("yaml", "markdown"))
async def test_plans_flows_and_roles_are_accepted(site, provider, code):
    site.write("src/handlers/a.py", "")
    plan, options = [{"name": "a", "objective": "Go.", "role": "example"}], {}
    if code.startswith("---"):
        site.write(".relevo/roles/example.md", code)
    elif code.startswith("tasks"):
        plan = site.write("plan.yaml", code)
    else:
        site.write(".relevo/flows/example.yaml", code)
        plan, options = None, {"flow": "example"}
    async with site.relevo(model="openai/gpt-4.1") as relevo:
        assert (await (await relevo.start("Go.", plan=plan, detach=True, **options)).show()).status == "queued"


@pytest.mark.parametrize("code", blocks("python"))
def test_python_runs(site, provider, code, monkeypatch, capsys):
    async def ask(system, prompt):
        return SimpleNamespace(text="Hola.", input_tokens=1, output_tokens=1, cost=0.01)

    provider.on("", '{"name": "MIT"}')
    monkeypatch.chdir(site.workspace)
    monkeypatch.setattr("os.environ", site.env)
    names = {"my_client": SimpleNamespace(ask=ask)}
    if awaited := eval(compile(code, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
        asyncio.run(awaited)
    made_tools = any(hasattr(value, "spec") for value in names.values())
    assert "MIT" in capsys.readouterr().out or made_tools or names["result"].status == "complete"


def test_the_stock_example_orders_once_it_is_approved(site, provider):
    provider.on("", call("stock"), call("order", sku="A-1", count=8), '{"ordered": ["A-1"]}')
    process = site.spawn(program=(sys.executable, ROOT / "examples/stock.py"), stdin=-1)
    assert process.communicate("yes\n")[0].endswith("complete ordered=['A-1'] [('A-1', 8)]\n")


def test_the_port_example_makes_a_commit_for_each_file(site, provider):
    commit(site, {"src/a.py": "import os.path\n", "src/deep/b.py": "import os.path\n"})
    for path in ("src/a.py", "src/deep/b.py"):
        provider.on(f"in {path}", call("edit_file", path=path, old="os.path", new="pathlib"), "Ported.")
    provider.on("", "Only imports.")
    assert site.json("run", "--plan", ROOT / "examples/port.yaml", "--branch", "port")["status"] == "complete"
    assert len(git(site, "log", "--oneline", "HEAD..port").splitlines()) == 2
    assert site.read("src/a.py") == "import os.path\n"
