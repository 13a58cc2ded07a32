"""Calling tools as an agent does, on a real folder and in the real sandbox."""

import json
import os
import subprocess
from contextlib import nullcontext

import pytest

from relevo.domain.errors import ToolError
from relevo.domain.messages import note_files
from relevo.domain.secrets import Secrets
from relevo.settings import Settings
from relevo.tools.builtin import builtin_tools
from relevo.tools.context import ToolContext
from relevo.workspace import Workspace

SECRET = "heron-7f3a9c-dummy"


class Artifacts(dict):
    async def save(self, name, text):
        self[f"artifact:{name}"] = text
        return f"artifact:{name}"

    async def read(self, address):
        return self.get(address)


class Agent:
    def __init__(self, root, *, role=None, sql=None, test_command=None, home=None, **workspace):
        self.root = root
        own = root.parent / f"{root.name}.own"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(home or own)}
        settings = Settings(home=own, config_home=own, sql=sql or {}, test_command=test_command)
        self.context = ToolContext(
            run_id="run",
            task="root",
            call_id="call",
            workspace=Workspace(
                root=root, secrets=Secrets({"SHOP_TOKEN": SECRET}), env=self.env, cache=own, **workspace
            ),
            role=role,
            settings=settings,
            artifacts=Artifacts(),
            seen={},
            fence=nullcontext,
            ask=None,
        )
        self.tools = builtin_tools(self.context.workspace, settings, role)

    async def __call__(self, name, /, **arguments):
        tool, context = self.tools[name], self.context
        earlier = len(context.observed)
        result = await tool.run(tool.parse(json.dumps(arguments)), context)
        note_files(context.seen, context.observed[earlier:], context.shown)
        return result

    async def refused(self, name, /, **arguments):
        with pytest.raises(ToolError) as raised:
            await self(name, **arguments)
        return str(raised.value)

    def write(self, name, content):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def git(self, *arguments):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *who, *arguments], cwd=self.root, env=self.env, check=True)

    def commit(self):
        self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-q", "-m", "Start")
