"""Whole jobs on small projects, checked by each one's own test command."""

import os
import sys
from pathlib import Path

import pytest
from support.repos import commit, edit, git, later, worktrees, writer
from support.sandbox import path_without_bubblewrap  # noqa: F401
from support.site import delegate, eventually

UNITTEST = "import unittest\nfrom rate import RATE\n\nclass Test(unittest.TestCase):\n    def test(self):\n"
PROJECTS = {
    "python": ("rate.py", {"rate.py": "RATE = 1\n"}, "test_rate.py", UNITTEST + "        assert RATE == {}\n"),
    "node": (
        "packages/rate/index.js",
        {
            "package.json": '{"workspaces": ["packages/*"], "scripts": {"test": "node test.js"}}',
            "packages/rate/package.json": '{"name": "rate", "version": "1.0.0"}',
            "packages/rate/index.js": "module.exports = 1\n",
        },
        "test.js",
        "require('assert').equal(require('rate'), {})\n",
    ),
    "cargo": (
        "src/lib.rs",
        {
            "Cargo.toml": '[package]\nname = "rate"\nversion = "1.0.0"\nedition = "2021"\n'
            "[lib]\ntest = false\ndoctest = false\n",
            "src/lib.rs": "pub const RATE: u8 = 1;\n",
        },
        "tests/rate.rs",
        "#[test]\nfn rate() {{ assert_eq!(rate::RATE, {}); }}\n",
    ),
}


@pytest.mark.parametrize(
    ("project", "bubblewrap"), [("python", True), ("python", False), ("node", True), ("node", False), ("cargo", True)]
)
async def test_a_failing_test_is_fixed_in_a_checkout_with_uncommitted_work(
    site, provider, request, project, bubblewrap
):
    source, others, test, text = PROJECTS[project]
    commit(site, others | {test: text.format(1), ".gitignore": "node_modules/\ntarget/\n"})
    site.write(test, text.format(7))
    if project == "node":
        (site.workspace / "node_modules").mkdir()
        (site.workspace / "node_modules/rate").symlink_to("../packages/rate")
    path = site.env["PATH"] if bubblewrap else request.getfixturevalue("path_without_bubblewrap")
    site.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{path}"
    site.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    check = {"python": "python -m unittest", "node": "npm test", "cargo": "cargo test"}[project]
    site.configure('test_command = ""' if project == "python" else "")  # the others find the same command
    provider.on("[root]", delegate(writer("fix", check=check)), "Fixed.")
    provider.on("[fix]", edit(source, "1", "6"), "Done.", edit(source, "6", "7"), "Done.")
    result = await site.run()
    assert (result.status, result.tasks[0].attempts, [check.passed for check in result.checks]) == (
        "complete",
        2,
        [True],
    )
    assert sorted(git(site, "status", "--porcelain").split()[1::2]) == sorted([source, test])
    await later(site, "undo")
    assert (site.read(source), site.read(test)) == (others[source], text.format(7))


async def test_modules_are_ported_from_one_plan_through_a_kill(site, provider):
    names = [f"shop/m{number}.py" for number in range(8)]
    commit(site, dict.fromkeys(names, "import old\n"))
    (plan := site.folder / "plan.yaml").write_text(
        "tasks: [{name: port, role: developer, for_each: shop/*.py, objective: 'Port [{item}]',"
        " check: 'grep -q new {item}'}]"
    )
    running = []

    def agent(request):
        name = request.marker.strip("[]")
        if not request.results or "Outcome unknown" in request.results[-1]:  # the kill can cut another's edit short
            return edit(name, "old", "new")
        if name == names[4] and running:
            running.pop().kill()
        return "Done."

    for name in names:
        provider.on(f"[{name}]", agent)
    running.append(process := site.spawn("run", "--plan", plan))
    await eventually(lambda: process.poll() is not None)
    result = await later(site, "resume")
    assert (result.gaps, result.status, worktrees(site)) == ((), "complete", [])
    assert {site.read(name) for name in names} == {"import new\n"}
