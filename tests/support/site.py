"""A user's machine: a workspace, a home of its own and a cleared environment, reached by Python or the CLI."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from support.provider import call

from relevo import Relevo

PROGRAM = str(Path(sys.executable).with_name("relevo"))


def task(name, role="researcher", **fields):
    """A task that the provider knows by the marker `[name]`."""
    return {"name": name, "role": role, "objective": f"[{name}] Do this part.", **fields}


def delegate(*tasks):
    return call("delegate", tasks=list(tasks))


def named(result):
    return {each.name: each for each in result.tasks}


def wait_until(condition, seconds=30, pause=0.01):
    """Give a longer `pause` where each look starts a process."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(pause)
    return value


async def eventually(condition, seconds=30, pause=0.01):
    return await asyncio.to_thread(wait_until, condition, seconds, pause)


class Site:
    def __init__(self, folder, provider):
        self.folder, self.workspace, self.home = folder, folder / "workspace", folder / "relevo"
        for path in (self.workspace, self.home, folder / "home"):
            path.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder / "home"), "LANG": "C.UTF-8", **provider.env}
        self.env |= {"RELEVO_HOME": str(self.home), "RELEVO_RETRY_SECONDS": "0"}
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.communicate()

    def write(self, name, content):
        path = self.workspace / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def read(self, name):
        path = self.workspace / name
        return path.read_text() if path.exists() else None

    def configure(self, toml):
        with (self.home / "config.toml").open("a") as file:
            file.write(toml + "\n")

    def relevo(self, **options):
        return Relevo(**{"workspace": self.workspace, "env": self.env, **options})

    async def run(self, text="[root] Do the job.", *, tools=(), **options):
        async with self.relevo(tools=tools) as relevo:
            return await relevo.run(text, **options)

    def spawn(self, *arguments, program=(PROGRAM,), **popen):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [*program, *map(os.fspath, arguments)]
        process = subprocess.Popen(command, cwd=self.workspace, env=self.env, start_new_session=True, **pipes | popen)
        self._processes.append(process)
        return process

    def cli(self, *arguments, status=0, stdin=None):
        process = self.spawn(*arguments, stdin=subprocess.PIPE)
        stdout, stderr = process.communicate(stdin, timeout=60)
        assert (process.returncode, "Traceback" in stderr) == (status, False), (stdout, stderr)
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def json(self, *arguments, status=0):
        return json.loads(self.cli(*arguments, "--json", status=status).stdout)
