"""The few ways things go wrong. A message says what happened and what to do."""

from typing import Literal

from relevo.domain.lifecycle import Awaited
from relevo.domain.reasons import Limit
from relevo.domain.usage import Tokens


class RelevoError(Exception):
    """A failure whose message is written for the user."""


class UsageError(RelevoError):
    """Bad input or settings, found before anything is spent."""


class NotFoundError(UsageError):
    """No such run, task, session or question."""


class LedgerError(RelevoError):
    """The ledger cannot be reached or written."""


class UnreadableRow(RelevoError):
    """A stored row is damaged, or was written by a newer Relevo."""


class ToolError(RelevoError):
    """A tool call failed. The message goes back to the model."""


class ModelError(RelevoError):
    """A model call failed, classified once by the wire that saw it.

    `billed` means that the provider may have charged for the call; `reported` is what it had counted by then, and
    `unanswered` that it hung up too soon to have written anything. `is_general` means that the request cannot be the
    cause: the provider is busy, or out of reach.
    """

    def __init__(
        self,
        message: str,
        kind: Literal["transient", "overflow", "account", "final"] = "final",
        *,
        retry_after: float | None = None,
        billed: bool = False,
        reported: Tokens | None = None,
        unanswered: bool = False,
        is_general: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind, self.retry_after, self.billed, self.reported = kind, retry_after, billed, reported
        self.unanswered, self.is_general = unanswered, is_general


class LeaseLost(Exception):
    """The claim is no longer this worker's: the task was cancelled or taken over."""


class Pending(Exception):
    """The call needs subagents or a person first. The task waits, and the call is made again afterwards."""

    def __init__(self, awaited: Awaited) -> None:
        self.awaited = awaited


class HandingOver(Pending):
    """The root is about to hand out tasks, which must start from what it has written."""

    def __init__(self) -> None:
        super().__init__("tasks")


class ProviderDown(Pending):
    """Any runner raises this to wait for a provider, with no slot and at no attempt. It is called again afterwards.

    Tasks that name the same `provider` wait together, and one of them is woken first to try it. `until` is a reset
    that the provider stated, in seconds since 1970; without one, the waits double.
    """

    def __init__(self, provider: str, reason: str, until: float | None = None, *, is_news: bool = True) -> None:
        super().__init__("a time")
        self.provider, self.reason, self.until = provider, reason, until
        self.is_news = is_news  # false if the task made no call, and only heard of the outage


class LimitReached(Exception):
    """An agent is out of budget, turns or time."""

    def __init__(self, limit: Limit) -> None:
        super().__init__(limit)
        self.limit = limit


class Stuck(Exception):
    """A model cannot do the task. The next one of the chain takes over."""


class Stopping(Exception):
    """The worker is stopping, and hands the task back as it stands."""


class AccountRefused(Stopping):
    """Any runner raises this for no credit or a bad key. The whole run fails, and one `retry` continues it."""


def no_such_run(run: str) -> NotFoundError:
    return NotFoundError(f"There is no run {run!r}. See the runs with: relevo list")


def needs_extra(what: str, extra: str) -> UsageError:
    return UsageError(
        f"{what} needs the `{extra}` extra. Reinstall Relevo with it, from its checkout:"
        f' pipx install --force ".[{extra}]", or pip install ".[{extra}]" in its environment.'
    )
