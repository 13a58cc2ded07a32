import asyncio
import sys

import pytest
from support.sandbox import every_mode, sandboxes

from relevo.workspace.sandbox.lasting import KILLED

SERVER = """
import socket
server = socket.create_server(("", 0))
open("port", "w").write(str(server.getsockname()[1]))
while True:
    server.accept()[0].sendall(b"heron")
    print("served", flush=True)
"""
CLIENT = "until test -s port; do sleep 0.02; done; cat < /dev/tcp/127.0.0.1/$(cat port)"
BEATING = "while :; do echo >> beats; sleep 0.02; done"


async def beats(machine):
    before = (machine.root / "beats").stat().st_size
    await asyncio.sleep(0.3)
    return (machine.root / "beats").stat().st_size > before


@every_mode
async def test_scratch_files_and_a_server_last_from_one_command_to_the_next(machine):
    async with machine.workspace().one_sandbox() as workspace:
        left = (await workspace.run([sys.executable, "-c", SERVER], timeout=0.1, background=True)).background
        await workspace.run("echo note > $TMPDIR/note", timeout=20)
        assert (await workspace.run(f"cat $TMPDIR/note; {CLIENT}", timeout=20)).output == "note\nheron"
        logged = f"until grep -q served {left.log}; do sleep 0.02; done"
        stopped = f"kill -- -{left.group}; until grep -q 'exit 143' {left.log}; do sleep 0.02; done"
        assert (await workspace.run(f"{logged}; {stopped}", timeout=20)).exit_code == 0
    assert not left.log.parents[1].exists()


@every_mode
async def test_a_process_left_by_a_command_lasts_until_the_sandbox_ends(machine):
    machine.write({"beats": ""})
    async with machine.workspace().one_sandbox() as workspace:
        done = await workspace.run(f"setsid sh -c '{BEATING}' & echo started", timeout=20)
        assert (done.exit_code, done.output, bool(done.background)) == (0, "started\n", True)
        assert (await workspace.run("sleep 60", timeout=0.1)).exit_code is None
        assert await beats(machine)
    assert not await beats(machine)


@sandboxes
async def test_a_killed_sandbox_is_started_again_and_the_model_is_told(machine):
    async with machine.workspace().one_sandbox() as workspace:
        await workspace.run("kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); sleep 1", timeout=20)
        assert (await workspace.run("echo ok", timeout=20)).output == "ok\n"
        assert workspace.lasting.take_news() == [KILLED]


@pytest.mark.parametrize("machine", ["bubblewrap", "landlock"], indirect=True)
async def test_an_ignored_file_that_the_user_saved_anew_is_still_protected(machine):
    machine.commit({".gitignore": "notes\n", "notes": "one\n"})
    async with machine.workspace().one_sandbox() as workspace:
        await workspace.run("true", timeout=20)
        machine.write({"saving": "two\n"})
        (machine.root / "saving").rename(machine.root / "notes")
        assert (await workspace.run("cat notes; echo x > notes", timeout=20)).output.startswith("two\n")
    assert (machine.root / "notes").read_text() == "two\n"


@sandboxes
async def test_a_background_process_leaves_no_git_hook_behind(machine):
    machine.commit({"a": ""})
    async with machine.workspace().one_sandbox() as workspace:
        hook = "mkdir -p .git/hooks; touch .git/hooks/pre-commit"
        await workspace.run(f"(until test -e go; do sleep 0.02; done; {hook}; touch tried) &", timeout=20)
        machine.write({"go": ""})
        while not (machine.root / "tried").exists():
            await asyncio.sleep(0.02)
    assert not (machine.root / ".git/hooks/pre-commit").exists()
