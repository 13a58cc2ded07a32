import asyncio
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from support.sandbox import every_mode

from relevo.domain.errors import ToolError
from relevo.workspace import Finished, read_secrets
from relevo.workspace.sandbox.probe import sandbox_report

WORKER = """
import asyncio, os, pathlib, sys
from relevo.workspace import Workspace, read_secrets
from relevo.workspace.sandbox import probe
mode, command, cache = sys.argv[1:]
if mode == "bare":
    probe._candidates = lambda env: [probe.Sandbox("landlock", version=probe.landlock_version())]
workspace = Workspace(root=pathlib.Path.cwd(), secrets=read_secrets({}, None), env=os.environ,
                      cache=pathlib.Path(cache), no_sandbox=mode == "off")
asyncio.run(workspace.run(command, timeout=60))
"""


class Sleepers:
    """Two background processes, one in a session of its own, that can be told from all others on the machine."""

    def __init__(self):
        self.seconds = f"60.{uuid.uuid4().int % 10**12}"
        self.start = f"sleep {self.seconds} & (setsid sleep {self.seconds} &) ; "

    def count(self):
        found = 0
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                found += file.read_bytes() == f"sleep\0{self.seconds}\0".encode()
        return found

    async def reach(self, count):
        async with asyncio.timeout(20):
            while self.count() != count:
                await asyncio.sleep(0.02)


@every_mode
async def test_a_command_gives_its_output_and_exit_code(machine):
    assert await machine.run("pwd; echo oops >&2; exit 3") == Finished(3, f"{machine.root}\noops\n")
    assert await machine.run(["echo", "$HOME", "a;b"]) == Finished(0, "$HOME a;b\n")
    assert await machine.run(r"printf 'a\0b\xff'") == Finished(0, "a␀b\ufffd")
    assert await machine.run("yes | head -1") == Finished(0, "y\n")
    assert (await machine.run("kill -9 $$")).exit_code == 137


@every_mode
async def test_stdin_is_empty_unless_given(machine):
    assert await machine.run("cat; cat /dev/stdin > /dev/stdout") == Finished(0, "")
    assert await machine.workspace().run("wc -c", timeout=20, stdin="é" * 300_000) == Finished(0, "600000\n")
    assert await machine.workspace().run("true", timeout=20, stdin="x" * 300_000) == Finished(0, "")


@every_mode
async def test_a_missing_program_is_final(machine):
    for command in "no-such-program", ["no-such-program"]:
        done = await machine.run(command)
        assert (done.exit_code, done.final) == (127, True)
        assert "no-such-program" in done.output


async def test_what_a_command_prints_never_makes_it_final(machine):
    assert not (await machine.run("echo 'FAILED test_save - PermissionError: Permission denied'; exit 1")).final


@every_mode
async def test_background_processes_end_with_the_command(machine):
    sleepers = Sleepers()
    running = asyncio.create_task(machine.run(sleepers.start + "until [ -e go ]; do sleep 0.02; done; echo ok"))
    await sleepers.reach(2)
    machine.write({"go": ""})
    assert await running == Finished(0, "ok\n")
    assert sleepers.count() == 0


@every_mode
async def test_endless_output_stops_at_the_time_out_and_is_bounded(machine):
    sleepers = Sleepers()
    done = await machine.workspace().run(sleepers.start + "echo first; yes", timeout=0.5)
    assert done.exit_code is None
    assert len(done.output) < 1_000_000
    assert sleepers.count() == 0


@every_mode
async def test_cancelling_ends_every_process(machine):
    sleepers = Sleepers()
    running = asyncio.create_task(machine.run(sleepers.start + "wait"))
    await sleepers.reach(2)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert sleepers.count() == 0


@every_mode
async def test_processes_end_with_a_killed_worker(machine):
    sleepers = Sleepers()
    arguments = machine.mode, sleepers.start + "wait", machine.state
    env = machine.env | {"TMPDIR": str(machine.folder)}
    worker = await asyncio.create_subprocess_exec(sys.executable, "-c", WORKER, *arguments, cwd=machine.root, env=env)
    try:
        await sleepers.reach(2)
    finally:
        worker.kill()
        await worker.wait()
    await sleepers.reach(0)


async def test_long_output_keeps_both_ends_and_no_part_of_a_secret(machine):
    machine.write({".env": "A_KEY=qqqqzzzzqqqqzzzz\n"})
    done = await machine.run("echo first; yes qqqqzzzzqqqqzzzz | head -100000; echo last")
    assert done.output.startswith("first\n[secret:A_KEY]\n")
    assert done.output.endswith("[secret:A_KEY]\nlast\n")
    assert "bytes left out" in done.output
    assert not {"q", "z"} & set(done.output)


@every_mode
async def test_secret_variables_are_withheld_unless_passed(machine):
    machine.env |= {"A_TOKEN": "grey-heron-1", "DB": "mysql://app:grey-heron-2@db", "RELEVO_HOME": "x", "PLAIN": "yes"}
    assert (await machine.run('echo "$A_TOKEN$DB$RELEVO_HOME$PLAIN"')).output == "yes\n"
    assert "--pass-env A_TOKEN" in (await machine.run("set -u; echo $A_TOKEN")).hint
    assert (await machine.run("echo $A_TOKEN", pass_env=("A_TOKEN",))).output == "[secret:A_TOKEN]\n"


def test_secrets_are_read_from_env_files_as_people_save_them(tmp_path):
    (tmp_path / ".env").write_bytes(b'\xef\xbb\xbfA_KEY=grey-heron-1\r\n# caf\xe9\r\nexport B_KEY="grey-heron-2"\r\n')
    (tmp_path / "api/.env").mkdir(parents=True)  # a virtual environment by that name
    (tmp_path / "api/.env.local").write_text("not a binding!\nA_KEY=grey-heron-3\n")
    (tmp_path / ".env-prod").write_text("C_KEY=grey-heron-4\n", encoding="utf-16")
    (tmp_path / ".env.example").write_text("A_KEY=sample-value\n")
    masked = read_secrets({}, tmp_path).mask("grey-heron-1 grey-heron-2 grey-heron-3 grey-heron-4 sample-value")
    assert masked == "[secret:A_KEY] [secret:B_KEY] [secret:A_KEY#2] [secret:C_KEY] sample-value"


@pytest.mark.parametrize("machine", ["unavailable"], indirect=True)
async def test_with_no_sandbox_commands_run_but_read_only_ones_do_not(machine):
    assert await machine.run("echo ok") == Finished(0, "ok\n")
    with pytest.raises(ToolError, match="need a sandbox"):
        await machine.run("echo ok", read_only=True)
    assert "needs approval" in (await sandbox_report(machine.env))[0]


async def test_a_bubblewrap_that_does_not_work_is_passed_over(machine):
    machine.write({"bin/bwrap": "#!/bin/sh\nexit 1\n"}, machine.folder)
    (machine.folder / "bin/bwrap").chmod(0o755)
    machine.env["PATH"] = f"{machine.folder}/bin:{machine.env['PATH']}"
    assert await machine.workspace().confinement() == "landlock"
    assert "landlock" in (await sandbox_report(machine.env))[0]


async def test_a_subfolder_workspace_masks_its_repositorys_secrets(machine):
    machine.commit({".env": "A_KEY=grey-heron-1\n", "api/app.py": ""})
    assert read_secrets({}, machine.root / "api").mask("grey-heron-1") == "[secret:A_KEY]"


def test_secrets_in_the_workspaces_settings_are_masked(tmp_path):
    settings = '[sql.a]\nurl = "postgresql://app:grey-heron-1@db"\n[mcp.b]\nenv = {B_TOKEN = "grey-heron-2"}\n'
    (tmp_path / ".relevo").mkdir()
    (tmp_path / ".relevo/config.toml").write_text(settings)
    assert "heron" not in read_secrets({}, tmp_path).mask(settings)
