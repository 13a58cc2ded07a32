"""The ways to do a task, behind one interface."""

import shutil
from collections.abc import Awaitable, Callable, Mapping
from importlib import import_module
from typing import TYPE_CHECKING

from msgspec import Struct

from relevo.agent.loop import Agent
from relevo.domain.errors import UsageError
from relevo.domain.plan import OWN_AGENT
from relevo.domain.runs import Outcome
from relevo.settings import Settings
from relevo.task.job import Job

if TYPE_CHECKING:
    from relevo.runners.coding_cli.program import Program

Runner = Callable[[Job], Awaitable[Outcome]]
"""Does a claimed task. It is called again after a crash, a wait or a retry, and goes on from the job's journal."""


async def run_agent(job: Job) -> Outcome:
    return await Agent(job).run()


class Outside(Struct, frozen=True):
    """A runner that drives a coding program. Its code is imported on use."""

    executable: str
    package: str
    module: str
    kind: str

    def find(self, env: Mapping[str, str]) -> str | None:
        return shutil.which(self.executable, path=env.get("PATH"))

    @property
    def program(self) -> "type[Program]":
        kind: type[Program] = getattr(import_module(f"{__name__}.coding_cli.{self.module}"), self.kind)
        return kind

    def require(self, env: Mapping[str, str], settings: Settings) -> str:
        if path := self.find(env):
            self.program.require_metering(env, settings)
            return path
        raise UsageError(f"`{self.executable}` is not on PATH. Install it with: npm install -g {self.package}")

    async def __call__(self, job: Job) -> Outcome:
        from relevo.runners.coding_cli.driver import Driver

        if job.workspace is None:
            raise UsageError(f"`{self.executable}` needs a workspace. Give one, as in Relevo(workspace='.').")
        return await Driver(job, self.program(job, self.require(job.workspace.env, job.settings))).run()


OUTSIDE = {
    "claude-code": Outside("claude", "@anthropic-ai/claude-code", "claude_code", "ClaudeCode"),
    "codex": Outside("codex", "@openai/codex", "codex", "Codex"),
}
BUILT_IN: dict[str, Runner] = {OWN_AGENT: run_agent, **OUTSIDE}


def check_runner(
    name: str, env: Mapping[str, str], settings: Settings, runners: Mapping[str, Runner] = BUILT_IN
) -> None:
    """Raise UsageError if the runner needs a program that is not installed, or whose calls cannot be counted."""
    if isinstance(runner := runners.get(name), Outside):
        runner.require(env, settings)


def installed_runners(env: Mapping[str, str]) -> dict[str, str]:
    """The coding programs that are installed, with their paths."""
    return {name: path for name, runner in OUTSIDE.items() if (path := runner.find(env))}
