"""The real `codex`, on machines whose bubblewrap is old or does not work."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import programs
from support.programs import AS_A_USER, bundled_bubblewrap, commit_all, put_bubblewrap_first, runs, writes
from support.site import PROGRAM, task, wait_until

from relevo.api.doctor import examine
from relevo.runners.coding_cli.codex_config import confining
from relevo.workspace.outside import Terms
from relevo.workspace.sandbox.policy import Access

# As in Debian 12's 0.8.0, there is no --argv0.
OLD = """
[ "$1" = --help ] && {{ {bwrap} --help | grep -v -e --argv0; exit; }}
for word; do [ "$word" = --argv0 ] && {{ echo "bwrap: Unknown option --argv0" >&2; exit 1; }}; done
exec {bwrap} "$@"
"""
FORBIDDEN = """
[ "$1" = --help ] && exec {bwrap} --help
echo "bwrap: No permissions to create new namespace" >&2; exit 1
"""


@pytest.fixture(autouse=True)
def _installed(site, provider):
    programs.install(site, provider)


@pytest.mark.parametrize("bubblewrap", [OLD, FORBIDDEN], ids=["old", "forbidden"])
@pytest.mark.parametrize("in_place", [False, True])
async def test_commands_and_patches_work_and_the_login_stays_hidden(site, provider, bubblewrap, in_place):
    put_bubblewrap_first(site, bubblewrap.format(bwrap=bundled_bubblewrap()))
    Path(site.env["HOME"], ".codex/auth.json").write_text('{"OPENAI_API_KEY": "dummy-login"}')
    commit_all(site)
    command = "cat ~/.codex/auth.json; touch ~/.codex/tmp/new; echo hi > b.txt; env no-such-program"
    provider.on("[job]", writes("codex", "a.txt", "patched"), runs("codex", command), "Done.")
    result = await site.run("[job]", agent="codex", no_worktrees=in_place)
    assert (result.status, site.read("a.txt"), site.read("b.txt")) == ("complete", "patched\n", "hi\n")
    assert "dummy-login" not in provider.requests[-1].text and not Path(site.env["HOME"], ".codex/tmp/new").exists()
    assert '"exit_code":127' in provider.requests[-1].results[-1]


@pytest.fixture
def breaks(site):
    """While the file that this gives exists, no sandbox can be made: Codex may create no user namespace."""
    (folder := site.folder / "bin").mkdir()
    switch, codex = site.folder / "broken", programs.BIN / "codex"
    unable = f'{bundled_bubblewrap()} --unshare-user --disable-userns --dev-bind / / {codex} "$@"'
    (folder / "codex").write_text(f'#!/bin/sh\n[ -e {switch} ] && exec {unable}\nexec {codex} "$@"\n')
    (folder / "codex").chmod(0o755)
    site.env["PATH"] = f"{folder}{os.pathsep}{site.env['PATH']}"
    return switch


@pytest.mark.parametrize("role", ["developer", "researcher"])
async def test_a_sandbox_that_cannot_start_fails_the_task_before_any_call(site, provider, breaks, role):
    breaks.touch()
    result = await site.run("", plan=[task("job", role, agent="codex")])
    (failed,) = result.tasks
    assert (failed.status, failed.attempts, provider.requests, result.usage.total_tokens) == ("failed", 1, [], 0)
    assert "cannot run commands here: bwrap: " in failed.error and "let it create user namespaces" in failed.error
    assert not list(site.workspace.iterdir())


async def test_no_sandbox_needs_no_working_one(site, provider, breaks):
    breaks.touch()
    provider.on("[job]", runs("codex", "echo hi > a.txt"), "Done.")
    assert (await site.run("[job]", agent="codex", no_sandbox=True)).status == "complete"
    assert site.read("a.txt") == "hi\n"


async def test_a_sandbox_that_breaks_during_a_turn_fails_the_task_and_a_retry_does_the_work(site, provider, breaks):
    provider.on("[job]", lambda request: breaks.touch() or "I could run nothing.")
    async with site.relevo() as relevo:
        run = await relevo.start("", plan=[task("job", "developer", agent="codex")])
        (failed,) = (await run.result()).tasks
        assert failed.status == "failed" and "cannot run commands" in failed.error
        breaks.unlink()
        script = iter([runs("codex", "echo hi > a.txt"), "Written."])
        provider.on("[job]", lambda request: next(script))
        await run.retry("job")
        assert ((await run.result()).answer, site.read("a.txt")) == ("Written.", "hi\n")


def test_a_report_is_not_accepted_after_a_kill_that_came_before_its_sandbox_was_checked(site, provider, breaks):
    hangs, codex = site.folder / "hangs", site.folder / "bin/codex"
    check = f'[ "$1" = sandbox ] && rm {hangs} 2>/dev/null && touch {hangs}.now && sleep 100\n'
    codex.write_text(codex.read_text().replace("\n", f"\n{check}", 1))
    provider.on("[job]", lambda request: hangs.touch() or "I could run nothing.")
    worker = site.spawn("run", "[job]", "--agent", "codex")
    wait_until(hangs.with_suffix(".now").exists)
    worker.kill()
    worker.wait()
    breaks.touch()
    assert "cannot run commands" in site.json("resume", "last", status=3)["tasks"][0]["error"]


async def test_doctor_names_a_sandbox_that_runs_no_command(site, breaks):
    breaks.touch()
    (found,) = [finding async for finding in examine(site.workspace, site.env) if finding.part == "codex"]
    assert found.health == "broken" and "cannot run commands here" in found.lines[0]


async def test_the_users_own_sandbox_settings_do_not_spoil_the_trial(site, provider):
    config = Path(site.env["HOME"], ".codex/config.toml")
    own = 'sandbox_mode = "danger-full-access"\nprofile = "gone"\napproval_policy = "no such policy"\n'
    config.write_text(own + config.read_text())
    provider.on("[job]", runs("codex", "echo hi > a.txt"), "Done.")
    assert (await site.run("[job]", agent="codex")).tasks[0].error is None and site.read("a.txt") == "hi\n"


def test_folders_that_cannot_be_read_do_not_stop_its_commands(site, provider):
    site.write("Cargo.toml", "")
    commit_all(site)
    (closed := site.folder / "closed/cargo").mkdir(parents=True)
    closed.parent.chmod(0)
    site.env |= {"CARGO_HOME": str(closed), "PATH": f"{closed}/bin:{closed.parent}:{site.env['PATH']}"}
    provider.on("[job]", writes("codex", "a.txt", "patched"), runs("codex", "echo hi > b.txt"), "Done.")
    told = site.spawn(
        "run", "[job]", "--agent", "codex", "--check", "true", program=[*AS_A_USER, PROGRAM]
    ).communicate()
    assert (site.read("a.txt"), site.read("b.txt")) == ("patched\n", "hi\n"), told


def test_showing_one_path_in_run_does_not_open_the_rest():
    """As where /etc/resolv.conf is a link into it."""
    run, workspace = Path("/run").resolve(), SimpleNamespace(no_sandbox=False, checkout=None, allow_network=False)
    terms = Terms({Path("/"): Access.READ, run: Access.NONE, run / "resolv.conf": Access.READ}, {})
    rules = confining(workspace, terms, "/bin/sh", has_shell=True)["permissions"]["relevo"]["filesystem"]
    assert {rules.get(str(path)) for path in run.iterdir() if not path.is_symlink()} == {"none"}
