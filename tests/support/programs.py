"""The real Claude Code and Codex, pointed at the scripted provider, and how to script each one's tools."""

import os
import subprocess
from pathlib import Path

from support.provider import call

BIN = Path(__file__).parents[1] / "programs/node_modules/.bin"
# Without these two powers, root is held to a folder's mode as anyone is.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


def install(site, provider):
    assert (BIN / "claude").exists(), "run: npm install --prefix tests/programs --no-package-lock"
    site.env |= {"PATH": f"{BIN}{os.pathsep}{site.env['PATH']}", "DISABLE_AUTOUPDATER": "1"}
    site.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_MAX_RETRIES": "0"}
    del site.env["RELEVO_MODEL"]
    (folder := Path(site.env["HOME"], ".codex")).mkdir()
    (folder / "config.toml").write_text(
        'model_provider = "scripted"\nanalytics.enabled = false\n[model_providers.scripted]\nname = "scripted"\n'
        f'base_url = "{provider.url}/v1"\nwire_api = "responses"\nenv_key = "OPENAI_API_KEY"\n'
        "request_max_retries = 0\nstream_max_retries = 0\n"
    )


def put_bubblewrap_first(site, script):
    """Have a shell script stand for the machine's `bwrap`."""
    (folder := site.folder / "bubblewrap").mkdir()
    (folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bwrap").chmod(0o755)
    site.env["PATH"] = f"{folder}{os.pathsep}{site.env['PATH']}"


def bundled_bubblewrap():
    return next(BIN.parent.glob("@openai/codex-*/vendor/*/codex-resources/bwrap"))


def commit_all(site):
    for command in "init -q", "add -A", "-c user.name=t -c user.email=t@example.com commit -qm start --allow-empty":
        subprocess.run(["git", *command.split()], cwd=site.workspace, env=site.env, check=True)


def runs(agent, command):
    return call("exec_command", cmd=command) if agent == "codex" else call("Bash", command=command)


def writes(agent, name, text):
    if agent == "codex":
        return runs(agent, f"apply_patch <<'E'\n*** Begin Patch\n*** Add File: {name}\n+{text}\n*** End Patch\nE")
    return call("Write", file_path=name, content=f"{text}\n")
