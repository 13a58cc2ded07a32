"""Whole jobs on small projects, checked by each one's own test command."""

import os
import signal
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support import projects
from support.provider import call
from support.repos import commit, edit, git, later, shell, together, worktrees, writer
from support.sandbox import mounts, path_without_bubblewrap  # noqa: F401
from support.site import delegate, eventually, named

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


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for name, data in projects.registry(url).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield url
        server.shutdown()


@pytest.fixture
def shared(registry, built):
    """The variables that name a registry on loopback, and a folder for what takes long to compile."""
    return {"URL": registry, "BUILT": str(built)}


def set_up(site, shared, kind):
    project = projects.PROJECTS[kind]
    site.env |= shared | {"RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))}
    for name, text in project.files.items():
        site.write(name, text)
    subprocess.run(f"{project.set_up} && {project.suite}", shell=True, cwd=site.workspace, env=site.env, check=True)
    commit(site, {})
    site.configure('allow = ["shell"]')
    site.configure("" if project.is_detected else f'test_command = "{project.suite}"')
    return project


@pytest.mark.parametrize("kind", projects.PROJECTS)
@pytest.mark.usefixtures("mounts")
async def test_three_writers_land_with_a_dependency_and_a_bad_patch_does_not(site, provider, shared, kind):
    project, at_once = set_up(site, shared, kind), together(3)
    provider.on("[one]", at_once(shell(f"{project.suite} && echo one > one.txt")), "Done.")
    provider.on("[two]", at_once(shell("echo two > two.txt")), "Done.")
    provider.on("[add]", at_once(call("shell", command=project.add or "echo tiny > add.txt", network=True)), "Done.")
    provider.on("[bad]", shell(f"sed -i '1,2s/1/2/' {project.source}"), "Done.")
    good = ["one", "two", "add"]
    plan = [writer(name, max_attempts=1) for name in good] + [writer("bad", max_attempts=1, depends_on=good)]
    result = await site.run("", plan=plan)
    assert [(gap.task, gap.cause) for gap in result.gaps] == [("bad", "check")], result.gaps
    assert not result.caveats and all(any("passed" in each for each in named(result)[name].evidence) for name in good)
    assert (site.read("one.txt"), site.read("two.txt")) == ("one\n", "two\n")
    assert "tiny" in site.read(project.lock or "add.txt")
    assert site.read(project.source) == project.files[project.source]


@pytest.mark.parametrize("builds", [False, True])
async def test_a_change_to_an_extension_that_nothing_builds_is_held_back(site, provider, shared, builds):
    set_up(site, shared, "uv")
    site.configure(f'setup_command = "{projects.BUILD_EXTENSION}"' if builds else "")
    provider.on("[fix]", shell("echo '// faster' >> src/fast.c"), "Done.")
    result = await site.run("", plan=[writer("fix")])
    assert (result.status == "complete", "// faster" in site.read("src/fast.c"), result.caveats) == (builds, builds, ())
    assert builds or (result.gaps[0].cause == "held-back" and "src/fast.c may be untested" in result.gaps[0].reason)


@pytest.mark.parametrize("suite", ["true", "cp lib/src/a.js lib/dist"])
async def test_a_package_that_others_import_from_an_old_dist_is_named(site, provider, suite):
    commit(
        site, {".gitignore": "dist\nnode_modules\n", "lib/src/a.js": "1", "lib/dist/a.js": "1", "node_modules/.x": ""}
    )
    (site.workspace / "node_modules/lib").symlink_to("../lib")
    site.configure(f'test_command = "{suite}"')
    provider.on("[fix]", shell("echo 2 > lib/src/a.js"), "Done.")
    result = await site.run("", plan=[writer("fix")])
    named = ["did not rebuild lib/dist" in each.text for each in result.caveats]
    assert (result.status, named) == ("complete", [True] * (suite == "true"))


async def test_an_install_script_that_needs_the_network_does_not_stop_a_new_dependency(site, provider, shared):
    set_up(site, shared, "npm")
    download = "node -e 'fetch(process.env.URL)'"
    commit(site, {"package.json": site.read("package.json").replace('"test"', f'"postinstall": "{download}", "test"')})
    provider.on("[add]", call("shell", command=projects.PROJECTS["npm"].add, network=True), "Done.")
    result = await site.run("", plan=[writer("add", max_attempts=1)])
    assert (result.status, [each.kind for each in result.caveats]) == ("complete", ["unchecked"])
    assert "package-lock.json installed without scripts" in result.caveats[0].text


async def test_the_tests_that_pass_do_not_crowd_out_the_failure(site, provider):
    passes = 'for n in $(seq 500); do echo "  ✔ test $n"; done'
    commit(site, {"test.sh": f"{passes}\ntest -e bad || exit 0\necho 'AssertionError: 2 != 1'\n{passes}\nexit 1\n"})
    site.configure('test_command = "sh test.sh"')
    provider.on("[bad]", shell("touch bad"), "Done.")
    result = await site.run("", plan=[writer("bad", max_attempts=1)])
    assert result.gaps[0].reason.endswith("AssertionError: 2 != 1")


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
    assert process.returncode == -signal.SIGKILL, process.stderr.read()
    result = await later(site, "resume")
    assert (result.gaps, result.status, worktrees(site)) == ((), "complete", [])
    assert {site.read(name) for name in names} == {"import new\n"}
