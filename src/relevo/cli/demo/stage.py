"""The demo's temporary folder: its project, its settings and its worker processes."""

import asyncio
import os
import secrets
import shutil
import subprocess
import sys
from asyncio.subprocess import DEVNULL, Process
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from relevo.cli.demo.script import PYTHON
from relevo.domain.errors import RelevoError
from relevo.domain.text import line
from relevo.domain.threads import in_thread

DRAIN_SECONDS = 3
_PASSED = ("HOME", "LANG", "LC_", "TMPDIR", "PYTHON", "LD_LIBRARY_PATH", "PG")  # the starts of variables' names
_CONFIG = """\
model = "openai/scripted"
unattended = true
retry_seconds = 0.3
allow = ["shell", "unrecorded"]  # with no sandbox or no git, the project's tests still run

[models."openai/scripted"]
context_window = 128000
input_price = 0
output_price = 0
"""


class Stage:
    """Shares the user's ledger, so that the run can be looked at afterwards, and none of their other settings."""

    def __init__(self, folder: Path, home: Path, database_url: str | None, port: int) -> None:
        self.project, self.queue = folder / "shop", f"demo-{secrets.token_hex(4)}"
        self._log = folder / "workers.log"
        self._workers: list[Process] = []
        shutil.copytree(
            Path(__file__).with_name("project"),
            self.project,
            ignore=shutil.ignore_patterns("__pycache__"),
            copy_function=shutil.copyfile,
        )
        self.project.chmod(0o700)  # the installed copy may be read-only
        (folder / "relevo").symlink_to(home)
        (folder / "config/relevo").mkdir(parents=True)
        (folder / "config/relevo/config.toml").write_text(_CONFIG)
        self.env: Mapping[str, str] = {
            name: value for name, value in os.environ.items() if name.startswith(_PASSED)
        } | {
            "PATH": os.pathsep.join([str(PYTHON.parent), *os.get_exec_path()]),
            "XDG_DATA_HOME": str(folder),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "RELEVO_DATABASE_URL": database_url or "",
            "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }

    async def commit(self) -> None:
        """Make the project a repository, so that its writer gets a worktree. Without git it is edited in place."""
        if git := shutil.which("git"):
            author = "-c", "user.name=Relevo", "-c", "user.email=demo@relevo.invalid"
            for arguments in ("init", "-q"), ("add", "."), (*author, "commit", "-qm", "Add the prices"):
                await in_thread(subprocess.run, [git, *arguments], cwd=self.project, env=self.env, capture_output=True)

    async def start_worker(self) -> Process:
        command = sys.executable, "-m", "relevo", "worker", "--queue", self.queue
        with self._log.open("ab") as log:
            worker = await asyncio.create_subprocess_exec(
                *command, cwd=self.project, env=self.env, stdin=DEVNULL, stdout=log, stderr=log
            )
        self._workers.append(worker)
        return worker

    def failure(self, worker: Process) -> RelevoError:
        """Why a worker ended by itself."""
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return RelevoError(f"The demo's worker ended ({worker.returncode}): {line(last_words)} Try: relevo doctor")

    async def stop_workers(self) -> None:
        for worker in self._workers:
            try:
                with suppress(ProcessLookupError, TimeoutError):
                    worker.terminate()
                    await asyncio.wait_for(worker.wait(), DRAIN_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    worker.kill()
            await worker.wait()
