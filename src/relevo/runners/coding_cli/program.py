"""What the driver needs from a coding program: how to start it, and its output in our terms."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, ClassVar, Literal

from msgspec import Struct

from relevo.domain.errors import UsageError
from relevo.domain.messages import Observation, ToolCall
from relevo.runners.coding_cli.loopback import Address
from relevo.runners.coding_cli.our_tools import OurTools
from relevo.runners.coding_cli.wires import Upstream, Wire
from relevo.settings import Settings
from relevo.task.job import Job
from relevo.workspace.outside import Terms

Record = dict[str, Any]  # one JSON line of a program's output
Trouble = Literal[
    "busy",  # the provider, for every task
    "passing",  # perhaps for this task's request alone
    "account",
    "final",
    "no-session",
    "cut",  # its reply, by a cap that we lowered
    "other",
]

PASSING = re.compile(
    r"(error:|status:?|rejected) \(?(408|429|5\d\d)\b|overloaded|high demand|(rate|usage).limit|stream disconnected"
    r"|timed out|connection (error|failed|reset|closed|lost)|unable to connect",
    re.IGNORECASE,
)


class Turn(Struct, frozen=True):
    """One start of the program."""

    session: str | None  # the conversation to resume
    address: Address
    is_metered: bool  # its calls are to go to that address
    tools: OurTools
    has_called: Callable[[], bool]  # by way of that address
    terms: Terms
    temp: Path  # its commands can write here
    private: Path  # and cannot even read here


class Command(Struct, frozen=True):
    argv: list[str]
    env: Mapping[str, str]


class Session(Struct, frozen=True):
    id: str


class Said(Struct, frozen=True):
    text: str


class Began(Struct, frozen=True):
    call: ToolCall
    subject: str


class Ended(Struct, frozen=True):
    call_id: str
    output: str
    ok: bool
    observed: tuple[Observation, ...] = ()


class Done(Struct, frozen=True):
    error: str | None = None
    trouble: Trouble = "other"
    resets: float | None = None  # when the provider says to return, in seconds since 1970


Event = Session | Said | Began | Ended | Done


class Program(ABC):
    title: ClassVar[str]
    provider: ClassVar[str]  # whose price list holds its models
    wire: ClassVar[Wire]
    no_session: ClassVar[str]  # its words for a conversation that it cannot find
    tools_note: ClassVar[str]  # what its model must know of our tools

    def __init__(self, job: Job, executable: str) -> None:
        assert job.workspace is not None and job.role is not None
        self.job, self.workspace, self.role, self.executable = job, job.workspace, job.role, executable
        self.account = str(job.spec.agent)  # the name under which its tasks wait for their provider
        self.limit_note: str | None = None  # why its last call was refused sooner than its user expects

    @staticmethod
    @abstractmethod
    def unroutable(env: Mapping[str, str]) -> str | None:
        """The service that it is set to call, if its calls cannot go through the gateway."""

    @classmethod
    def require_metering(cls, env: Mapping[str, str], settings: Settings) -> None:
        if (service := cls.unroutable(env)) and not settings.unmetered:
            raise UsageError(
                f"{cls.title} is set to call {service}, where Relevo cannot count its calls or hold it to a limit."
                " To run it all the same, at an unknown cost, set `unmetered = true` in config.toml."
            )

    @abstractmethod
    def upstream(self, headers: Mapping[str, str]) -> Upstream:
        """Where a call of its with these headers would have gone without us."""

    @abstractmethod
    def limit_resets(self, headers: Mapping[str, str], body: str) -> float | None:
        """If this refusal is for a subscription's limit, when that ends."""

    @abstractmethod
    def command(self, turn: Turn) -> AbstractAsyncContextManager[Command]:
        """Surrounds the turn. Raises UsageError for a permission that the program cannot enforce."""

    @abstractmethod
    def read(self, record: Record) -> Iterator[Event]:
        """What one line of its output means."""

    @property
    def model(self) -> str | None:
        """In its own words. A model of the run's counts only if it is of this program's provider, or names none."""
        job, options = self.job, self.job.request.options
        if own := job.spec.model or self.role.model:
            return own.removeprefix(f"{self.provider}/")
        is_for_ours = job.request.has_root_agent or (job.request.facts and not job.request.model_given)
        of_run = [options.model] if options.model and not is_for_ours else []
        names = (name.removeprefix(f"{self.provider}/") for name in (*options.subagent_model, *of_run))
        return next((name for name in names if "/" not in name), None)

    def failure(self, error: str, *, final: bool = False) -> Done:
        """What its words for a failure mean. Where the gateway saw the failure itself, that counts instead."""
        if self.no_session in error:
            return Done(error, "no-session")
        return Done(error, "final" if final else "passing" if PASSING.search(error) else "other")

    def login(self, *prefixes: str) -> dict[str, str]:
        """The program's own variables, its key among them. It runs unconfined, so PATH must not reach a worktree."""
        env = self.workspace.env
        return {name: value for name, value in env.items() if name == "PATH" or name.startswith(prefixes)}

    def past_proxies(self, env: Mapping[str, str]) -> dict[str, str]:
        """No proxy can reach the gateway."""
        given = {**self.workspace.env, **env}
        hosts = ",".join(filter(None, [given.get("no_proxy") or given.get("NO_PROXY"), "127.0.0.1"]))
        return {"NO_PROXY": hosts, "no_proxy": hosts}

    def relative(self, path: str) -> str:
        root = self.workspace.root
        return str(Path(path).relative_to(root)) if Path(path).is_relative_to(root) else path
