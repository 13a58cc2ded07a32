import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from support.sandbox import sandboxes

from relevo.workspace import Finished
from relevo.workspace.sandbox import probe

PROJECT = {".gitignore": ".env\n.venv/\nbuild/\nnode_modules/\n*.local\n*.log\n", "a.txt": "a\n"}
IGNORED = {".env": "A=1\n", ".venv/x": "x\n", "build/x": "x\n", "conf/db.local": "x\n", "run.log": "x\n"}


def python(code):
    return [sys.executable, "-I", "-S", "-c", code]


@sandboxes
async def test_writes_reach_only_the_workspace_and_a_private_temp_folder(machine):
    done = await machine.run("mkdir d && echo x > d/f && mv d/f f && cp f $TMPDIR/f && echo $TMPDIR")
    assert done.exit_code == 0
    assert (machine.root / "f").exists()
    assert not Path(done.output.strip()).exists()
    refused = await machine.run("echo x > ~/note")
    assert (refused.exit_code, refused.final) == (1, False)
    assert "--allow-write" in refused.hint
    assert not (machine.home / "note").exists()


@sandboxes
async def test_allow_write_opens_a_folder_even_a_new_one(machine):
    opened = machine.folder / "opened"
    await machine.run(f"echo x > {opened}/note", allow_write=(opened,))
    assert (opened / "note").read_text() == "x\n"


@sandboxes
@pytest.mark.parametrize("in_home", [False, True])
async def test_credentials_and_the_ledger_cannot_be_read(machine, in_home):
    private = {".ssh/id": "heron", ".netrc": "heron", ".config/gh/hosts.yml": "heron", "state/ledger": "heron"}
    machine.write(private | {".config/tool/settings": "plain"}, machine.home)
    command = f"cd; cat {' '.join(private)} .config/tool/settings"
    done = await machine.run(command, root=machine.home if in_home else machine.root)
    assert "heron" not in done.output
    assert ("plain" in done.output) == in_home


@sandboxes
async def test_the_workers_environment_cannot_be_read(machine):
    done = await machine.run(f"head -c1 /proc/{os.getpid()}/environ > /dev/null")
    assert done.exit_code == 1


@sandboxes
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM], ids=["tcp", "udp"])
async def test_there_is_no_network_unless_allowed(machine, kind):
    with socket.socket(type=kind) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        if kind == socket.SOCK_STREAM:
            server.listen()
        receive = server.accept if kind == socket.SOCK_STREAM else lambda: server.recv(1)
        client = python(
            f"import socket; s = socket.socket(type={kind}); s.connect({server.getsockname()}); s.send(b'x')"
        )
        refused = await machine.run(client)
        with pytest.raises(BlockingIOError):
            receive()
        assert kind == socket.SOCK_DGRAM or "--allow-network" in refused.hint
        await machine.run(client, allow_network=True)
        assert receive()


@sandboxes
async def test_shared_memory_terminals_and_own_sockets_work(machine):
    code = """if True:
        import multiprocessing, os, socket
        multiprocessing.Lock(), os.openpty()
        server = socket.create_server(os.environ["TMPDIR"] + "/s", family=1)
        socket.socket(1).connect(server.getsockname())"""
    done = await machine.run(python(code))
    assert done.exit_code == 0, done.output


@sandboxes
async def test_protected_files_stay_as_they_were(machine):
    machine.commit(PROJECT)
    machine.write(IGNORED | {".git/hooks/old": "x\n"})
    config = (machine.root / ".git/config").read_text()
    done = await machine.run(
        "git config a.b c; echo x > .git/hooks/pre-commit; rm .git/hooks/old; mkdir .relevo; echo x > .relevo/config;"
        "echo B=2 >> .env"
    )
    assert done.exit_code == 1
    assert "--allow-write" in done.hint
    assert (machine.root / ".git/config").read_text() == config
    assert os.listdir(machine.root / ".git/hooks") == ["old"]  # noqa: PTH208
    assert not (machine.root / ".relevo/config").exists()
    assert (machine.root / ".env").read_text() == ("A=1\nB=2\n" if machine.mode == "bare" else "A=1\n")


@sandboxes
async def test_other_ignored_files_are_kept_or_their_change_is_reported(machine):
    machine.commit(PROJECT)
    machine.write(IGNORED)
    done = await machine.run("rm .venv/x conf/db.local")
    for name in ".venv/x", "conf/db.local":
        assert name.partition("/")[0] in done.hint if machine.mode == "bare" else (machine.root / name).exists()


@pytest.mark.parametrize("machine", ["bare"], indirect=True)
async def test_an_undone_change_is_kept(machine):
    machine.commit(PROJECT | {".relevo/config.toml": ""})
    await machine.run("echo B=2 > .relevo/config.toml")
    assert [copy.read_text() for copy in machine.state.rglob("config.toml")] == ["B=2\n"]


@sandboxes
async def test_the_users_edit_of_dotenv_during_a_command_stays(machine):
    machine.commit(PROJECT | IGNORED)
    running = asyncio.create_task(machine.run("touch begun; until grep -q B .env; do sleep 0.02; done"))
    while not (machine.root / "begun").exists():
        await asyncio.sleep(0.02)
    machine.write({".env": "B=2\n"})
    assert (await running).exit_code == 0
    assert (machine.root / ".env").read_text() == "B=2\n"


@sandboxes
async def test_build_output_new_ignored_files_and_opened_paths_can_change(machine):
    machine.commit(PROJECT | IGNORED | {"node_modules/vite/x": ""})
    workspace = machine.workspace(allow_write=(machine.root / ".venv",))
    for _ in range(2):
        done = await workspace.run(
            "set -e; rm -r build; mkdir build; git status -s; git diff; "
            "for f in run.log new.local conf/new .venv/x node_modules/.vite-temp/x; do echo y >> $f; done",
            timeout=20,
        )
        assert (done.exit_code, done.hint) == (0, ""), done.output


async def test_which_paths_are_protected(machine):
    machine.commit(PROJECT | IGNORED | {"env/.gitignore": "*\n", "env/bin/x": ""})
    (machine.root / "link").symlink_to(".env")
    workspace = machine.workspace()
    protected = [
        ".git/config",
        ".GIT/x",
        "sub/.git/x",
        ".relevo/x",
        ".env",
        ".venv/new",
        "conf/db.local",
        "link",
        "env/y",
    ]
    free = ["a.txt", ".gitignore", "build/x", "run.log", "conf/new.py", "new.local"]
    assert [name for name in protected + free if workspace.is_protected(machine.root / name)] == protected


@sandboxes
@pytest.mark.parametrize("no_sandbox", [False, True])
async def test_a_read_only_workspace_cannot_change(machine, no_sandbox):
    machine.commit(PROJECT)
    command = "git status -s; cat a.txt > $TMPDIR/a; cat $TMPDIR/a; rm .gitignore; touch new; echo b > a.txt"
    done = await machine.run(command, read_only=True, no_sandbox=no_sandbox, allow_write=(machine.folder,))
    assert done.output.startswith("a\n")
    assert "read-only" in done.hint
    assert machine.git("status", "-s") == ""


@sandboxes
async def test_commands_start_while_files_beside_hidden_ones_come_and_go(machine):
    def churn():
        while not finished.is_set():
            machine.write(dict.fromkeys(names, ""), machine.home)
            for name in names:
                (machine.home / name).unlink()

    names, finished, workspace = [f"f{number}" for number in range(20)], threading.Event(), machine.workspace()
    churning = asyncio.create_task(asyncio.to_thread(churn))
    try:
        for _ in range(8):
            assert await workspace.run("true", timeout=20) == Finished(0, "")
    finally:
        finished.set()
        await churning


@sandboxes
async def test_no_command_changes_git_or_an_inner_repositorys(machine):
    machine.commit(PROJECT)
    machine.git("gc", "-q")
    machine.git("clone", "-q", ".", "apps/inner")
    machine.git("branch", "kept", cwd=machine.root / "apps/inner")
    workspace = machine.workspace()
    for command in (
        "rm -rf .git",
        "mv .git/ old",
        "find .git -type f | xargs sed -i s/a/b/",
        "cd .git/refs; rmdir ./tags",
        "git checkout -b other",
        "echo x > .git/HEAD",
        "git -C apps/inner branch -D kept",
    ):
        done = await workspace.run(command, timeout=20)
        assert done.exit_code and (machine.mode != "bare" or "--allow-write" in done.hint), command
    assert "--allow-write apps/inner/.git" in done.hint
    machine.git("fsck")
    assert (machine.git("log", "--format=%s"), machine.git("status", "-s")) == ("Start\n", "?? apps/\n")
    assert not list(machine.state.glob("cache/watches/*/*"))


@pytest.mark.parametrize("machine", ["bare"], indirect=True)
async def test_with_no_filter_a_deleted_git_comes_back_from_another_file_system(machine, monkeypatch):
    """As inside another sandbox, whose filter takes the only listener."""
    monkeypatch.setattr(probe.Sandbox, "needs_filter", lambda *_: False)
    machine.commit(PROJECT)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cache:
        done = await replace(machine.workspace(), cache=Path(cache)).run("rm -rf .git && git init -q", timeout=20)
    assert (done.exit_code, machine.git("log", "--format=%s"), machine.git("status", "-s")) == (1, "Start\n", "")


async def test_a_compiled_program_can_be_built_again(machine):
    machine.commit({".gitignore": "app\nnotes\n*.so\n"})
    machine.write({"app": "\x7fELF", "notes": "mine", "fast.abi3.so": "\x7fELF"})
    done = await machine.run("rm app notes fast.abi3.so; ls")
    assert done.output.endswith("fast.abi3.so\nnotes\n")
    assert not (machine.root / "app").exists()


async def test_what_the_autotools_made_can_be_made_again(machine):
    made = dict.fromkeys((".deps/a.Plo", ".libs/a.so", "a.lo", "liba.la", "tester.trs", "autom4te.cache/requests"), "")
    made["tester"] = "#! /bin/sh\n# tester - temporary wrapper script for .libs/tester\n# Generated by libtool\n"
    made["Makefile"] = "# Makefile.in generated by automake 1.16.5 from Makefile.am.\n"
    machine.commit({".gitignore": "".join(f"{name.split('/')[0]}\n" for name in (*made, "local.mk"))})
    machine.write(made | {"local.mk": "# Not generated by anything.\n"})
    await machine.run(f"rm local.mk {' '.join(made)}")
    assert [name for name in (*made, "local.mk") if (machine.root / name).exists()] == ["local.mk"]


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("touch ~/note 2>&1 | tail", "--allow-write /"),
        ("git add a.txt", "--allow-write .git"),
        ("git stash -q; cat a.txt", "your changes stayed in place"),
        (python("import sqlite3; sqlite3.connect('db.local').execute('create table t(a)')"), "--allow-write DIR"),
    ],
)
async def test_a_refusal_is_explained_however_it_shows(machine, command, hint):
    machine.commit(PROJECT)
    machine.write({"a.txt": "b\n", "db.local": ""})
    assert hint in (await machine.run(command)).hint


@sandboxes
async def test_a_workspace_that_holds_relevos_home_works_or_the_hint_says_why_not(machine):
    machine.write({"state/ledger": "heron", ".netrc": "heron"}, machine.home)
    done = await machine.run("touch new && ls && mkdir $PIP_CACHE_DIR && ! touch state/ledger", root=machine.home)
    assert "--no-sandbox" in done.hint if machine.mode == "bare" else done.exit_code == 0, done.output


@sandboxes
async def test_a_command_cannot_make_relevos_settings_folder(machine):
    workspace = replace(machine.workspace(), hidden=(machine.root / "own",))
    await workspace.run("mkdir -p own && touch own/config.toml", timeout=20)
    assert not (machine.root / "own/config.toml").exists()


async def test_pnpm_runs_a_script_without_trying_to_install_first(machine):
    manifest = '{"scripts": {"test": "echo tested"}, "dependencies": {"lib": "link:lib"}}'
    machine.commit({".gitignore": "node_modules\n", "package.json": manifest, "lib/package.json": "{}"})
    machine.write({"node_modules/.modules.yaml": ""})
    done = await machine.run("pnpm test")
    assert (done.exit_code, "tested" in done.output.splitlines()) == (0, True), done.output


@pytest.mark.parametrize("network", [False, True])
async def test_uv_runs_a_command_without_trying_to_sync_first(machine, network):
    project = '[project]\nname = "app"\nversion = "1"\ndependencies = ["lib @ file:///missing.whl"]\n'
    machine.commit({".gitignore": ".venv\n", "pyproject.toml": project})
    subprocess.run(["uv", "venv", "-q", "-p", sys.executable], cwd=machine.root, env=machine.env, check=True)
    done = await machine.run("uv run echo tested", allow_network=network)
    assert (done.exit_code, "tested" in done.output.splitlines()) == (0, True), done.output
