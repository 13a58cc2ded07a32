"""Variables that name folders which the user cannot read, as after `su`, or which are no folders at all."""

import json
import pwd
import subprocess
import sys

import pytest
from support.programs import AS_A_USER

from relevo import Relevo, UsageError

VARIABLES = "HOME CARGO_HOME GOPATH GOMODCACHE VIRTUAL_ENV CONDA_PREFIX UV_PROJECT_ENVIRONMENT PYTHONPATH NODE_PATH"
RUN_IN_EACH = """
import asyncio, json, sys
from pathlib import Path
from relevo.workspace import Workspace, read_secrets

tree, checkout, cache = map(Path, sys.argv[1:])
for env in json.load(sys.stdin):
    workspace = Workspace(root=tree, checkout=checkout, cache=cache, env=env, secrets=read_secrets(env, checkout))
    print(asyncio.run(workspace.confinement()), asyncio.run(workspace.run("echo ran", timeout=60)).output, end="")
"""


@pytest.mark.parametrize("machine", ["bubblewrap", "landlock"], indirect=True)
def test_commands_start_whatever_the_variables_name(machine):
    machine.commit({"Cargo.toml": "", ".gitignore": ".venv\n"})
    tree, folder = machine.worktree().root, machine.folder
    machine.write({"closed/.cargo/bin/cargo": "", "listed/config.toml": "", "unlisted/a": "", "file": ""}, folder)
    (folder / "loop").symlink_to("loop")
    (machine.root / ".venv").symlink_to(folder / "closed/.cargo")
    for name, mode in ("closed", 0), ("listed", 0o444), ("unlisted", 0o111):
        (folder / name).chmod(mode)
    names = "closed", "closed/.cargo", "closed/.cargo/bin", "listed", "unlisted", "file", "loop", "missing", "x" * 300
    odd = [*(str(folder / name) for name in names), "relative/path"]
    envs = [dict.fromkeys(VARIABLES.split(), path) | {"PATH": f"{path}:{machine.env['PATH']}"} for path in odd]
    command = [*AS_A_USER, sys.executable, "-c", RUN_IN_EACH, tree, machine.root, machine.state / "cache"]
    done = subprocess.run(command, input=json.dumps(envs), env=machine.env, capture_output=True, text=True)
    assert done.stdout == f"{machine.mode} ran\n" * len(odd), done.stderr


def test_a_user_with_no_home_folder_is_told_to_set_one(monkeypatch, tmp_path):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(UsageError, match="Set HOME"):
        Relevo(workspace=tmp_path, env={})
