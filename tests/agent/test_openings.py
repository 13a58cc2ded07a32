"""A person opens a wall of the sandbox for a call, and the sandbox of a claim ends when its task waits."""

import re
import socket
import subprocess
from pathlib import Path

import pytest
from support.programs import commit_all
from support.provider import call
from support.sandbox import mounts  # noqa: F401
from support.site import delegate, task

from relevo.domain.approvals import leading_words


def shell(command, **more):
    return call("shell", command=command, **more)


async def answered(site, waiting, answer):
    async with site.relevo() as relevo:
        return await (await relevo.answer(waiting.questions[0].id, answer)).result()


def results(provider, marker="[root]"):
    return provider.of(marker)[-1].results


@pytest.fixture
def outside(site):
    (folder := Path(site.env["HOME"], "other")).mkdir(parents=True)
    (folder / "notes").write_text("heron\n")
    return folder


@pytest.mark.usefixtures("mounts")
async def test_a_folder_is_opened_for_one_call_and_only_as_asked(site, provider, outside):
    command = "cat ~/other/notes; touch ~/other/new"
    provider.on("[root]", shell(command, read=["~/other"]), shell(command), shell(command, write=["~/other"]), "Done.")
    waiting = await site.run()
    assert waiting.questions[0].why == f"it would read {outside}"
    waiting = await answered(site, waiting, "always")
    assert ["heron" in each for each in results(provider)] == [True, False] and not (outside / "new").exists()
    assert (await answered(site, waiting, "yes")).status == "complete" and (outside / "new").exists()


async def test_always_covers_the_same_leading_words_and_the_same_wall(site, provider):
    commands = "echo fetch a", "echo fetch b", "echo fetch c; echo more"
    provider.on("[root]", *(shell(command, network=True) for command in commands), "Done.")
    waiting = await answered(site, await site.run(), "always")
    assert [each.arguments["command"] for each in waiting.questions] == [commands[2]]


@pytest.mark.parametrize("opening", [{"read": ["~/other"]}, {"write": ["~/other"]}, {"unsandboxed": True}])
async def test_the_allow_setting_opens_no_new_wall(site, provider, outside, opening):
    site.configure('allow = ["shell"]')
    provider.on("[root]", shell("true", **opening), "Done.")
    assert (await site.run()).status == "waiting"


async def test_leaving_the_sandbox_is_asked_every_time(site, provider):
    commit_all(site)
    commit = shell("git -c user.name=T -c user.email=t@example.com commit -qm Heron --allow-empty", unsandboxed=True)
    provider.on("[root]", commit, commit, "Done.")
    assert (await answered(site, await site.run(), "always")).status == "waiting"
    assert subprocess.check_output(["git", "log"], cwd=site.workspace, text=True).count("Heron") == 1


async def test_only_a_root_in_place_may_leave_the_sandbox(site, provider):
    commit_all(site)
    provider.on("[root]", shell("true", unsandboxed=True), delegate(task("a", "developer")), "Done.")
    provider.on("[a]", shell("true", unsandboxed=True), "Done.")
    assert (await site.run(branch="night")).status == "complete"
    for marker in "[root]", "[a]":
        assert "Only a root" in results(provider, marker)[0]


async def test_scratch_files_and_logs_can_be_read_until_the_task_waits(site, provider):
    def read_log(request):
        return call("read_file", path=re.search(r"read_file (\S+\.log)", request.results[0])[1])

    start = shell("echo note > $TMPDIR/a; until test -e $TMPDIR/go; do sleep 0.02; done; echo heron", background=True)
    steps = call("read_file", path="$TMPDIR/a"), shell("touch $TMPDIR/go; sleep 0.5"), read_log
    provider.on("[root]", start, *steps, call("ask_human", question="Go?"), shell("ls $TMPDIR"), "Done.")
    await answered(site, await site.run(), "Go.")
    started, note, _, log, _, after = results(provider)
    assert started.endswith("[running]") and "note" in note and "heron" in log and "[exit 0]" in log
    assert after.startswith("This is a new sandbox") and after.endswith("gone.\n[exit 0]")


def test_a_port_is_opened_by_its_flag_or_variable(fleet, provider):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        provider.on("[root]", shell(f"echo > /dev/tcp/127.0.0.1/{port}"), "Done.")
        fleet.cli("run", "[root]", "--allow-port", str(port))
        assert results(provider) == ["[exit 0]"]
        fleet.env["RELEVO_ALLOW_PORT"] = f"5999,{port}"
        fleet.cli("run", "[root]")
        assert results(provider) == ["[exit 0]"]
    fleet.cli("run", "[root]", "--allow-port", "80", status=2)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("pip install rich", "pip install"),
        ("python -m pip list", "python -m pip"),
        ("bash -c 'curl a'", "bash -c 'curl a'"),
        ("cd a && make", "cd a && make"),
        ("timeout 60 pip install rich", "timeout 60 pip install rich"),
        ("/bin/bash -euc 'curl a'", "/bin/bash -euc 'curl a'"),
        ("python3 -u setup.py", "python3 -u setup.py"),
    ],
)
def test_the_leading_words_name_a_program_and_never_any_code(command, words):
    assert " ".join(leading_words(command)) == words
