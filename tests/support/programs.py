"""The real Claude Code and Codex, pointed at the scripted provider, and how to script each one's tools."""

import base64
import json
import os
import subprocess
from pathlib import Path

from support.provider import call
from support.site import wait_until

BIN = Path(__file__).parents[1] / "programs/node_modules/.bin"
# Without these two powers, root is held to a folder's mode as anyone is.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
STAND_IN = """#!/bin/sh
printf '%s\\n' "$ANTHROPIC_BASE_URL" "$ANTHROPIC_CUSTOM_HEADERS" > {0}/new && cat > {0}/prompt && mv {0}/new {0}/address
until [ -e {0}/finish ]; do sleep 0.05; done
echo '{{"type": "result", "result": "Done."}}'
"""


def install(site, provider, *, retries=False):
    assert (BIN / "claude").exists(), "run: npm install --prefix tests/programs --no-package-lock"
    site.env |= {"PATH": f"{BIN}{os.pathsep}{site.env['PATH']}", "DISABLE_AUTOUPDATER": "1"}
    site.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"} | (
        {} if retries else {"CLAUDE_CODE_MAX_RETRIES": "0"}
    )
    del site.env["RELEVO_MODEL"]
    site.env.pop("SSL_CERT_FILE", None)
    (folder := Path(site.env["HOME"], ".codex")).mkdir()
    (folder / "config.toml").write_text(
        'model_provider = "scripted"\nanalytics.enabled = false\n[model_providers.scripted]\nname = "scripted"\n'
        f'base_url = "{provider.url}/v1"\nwire_api = "responses"\nenv_key = "OPENAI_API_KEY"\n'
        + ("" if retries else "request_max_retries = 0\nstream_max_retries = 0\n")
    )


class StandIn:
    """A `claude` that only waits, so that the test can make its calls."""

    def __init__(self, site):
        self.folder = site.folder / "stand-in"
        self.folder.mkdir()
        (self.folder / "claude").write_text(STAND_IN.format(self.folder))
        (self.folder / "claude").chmod(0o755)
        site.env["PATH"] = f"{self.folder}{os.pathsep}{site.env['PATH']}"

    def wait_for_start(self):
        """The gateway's address, and its token."""
        wait_until((self.folder / "address").exists)
        url, header = (self.folder / "address").read_text().splitlines()
        return url, header.partition(": ")[2]

    def finish(self):
        (self.folder / "finish").touch()


def log_in_to_chatgpt(site, provider):
    """A dummy subscription for Codex's built-in provider, whose addresses are all the scripted one's."""
    folder, claims = Path(site.env["HOME"], ".codex"), {"https://api.openai.com/auth": {"chatgpt_plan_type": "pro"}}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims | {'exp': 9 * 10**9}).encode()).decode().rstrip('=')}.x"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "dummy", "account_id": "dummy-account"}
    (folder / "auth.json").write_text(json.dumps({"tokens": tokens, "last_refresh": "2099-01-01T00:00:00Z"}))
    (folder / "config.toml").write_text(
        f'analytics.enabled = false\nopenai_base_url = "{provider.url}/v1"\nchatgpt_base_url = "{provider.url}"\n'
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


def script(source):
    """A call of `exec`, the one tool through which Codex's default model does its work."""
    return call("exec", source=source)


def runs(agent, command):
    if agent == "codex":
        return script(f"text(await tools.exec_command({json.dumps({'cmd': command})}))")
    return call("Bash", command=command)


def patches(*lines):
    patch = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
    return script(f"text(await tools.apply_patch({json.dumps(patch)}))")


def writes(agent, name, text):
    if agent == "codex":
        return patches(f"*** Add File: {name}", f"+{text}")
    return call("Write", file_path=name, content=f"{text}\n")


def uses(agent, tool, /, **arguments):
    """A call of one of Relevo's tools."""
    if agent == "codex":
        return script(f"text(await tools.mcp__relevo__{tool}({json.dumps(arguments)}))")
    return call(f"mcp__relevo__{tool}", **arguments)
