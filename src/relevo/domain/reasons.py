"""Why a task ended without success. Code decides by the typed values, and words them only to show them."""

from typing import Literal

from msgspec import Struct

LimitName = Literal[
    "cost", "tokens", "unpriced-tokens", "turns", "time", "session", "budget", "share", "own-tokens", "own-time"
]
OWN_LIMITS = ("own-tokens", "own-time")  # fields of the task, which no flag raises
Cause = Literal[
    "error",  # of the agent, its model or its command
    "check",
    "conflict",
    "held-back",  # its patch is kept, and only a person can get it further
    "wrong-check",  # as its agent reports
    "discarded",
    "fault",  # an exception in Relevo or in a user's runner, whose traceback is kept
    "unreadable",  # its stored row
    "lost",  # its worker, too often
    "outage",  # of its provider, until after the run's time limit
    "blocked",
    "cancelled",  # this task alone
    "run-ended",
]

_WORDS: dict[LimitName, str] = {
    "tokens": "the limit of {:,.0f} tokens",
    "unpriced-tokens": "the limit of {:,.0f} tokens of unknown price",
    "turns": "the limit of {:,.0f} turns",
    "time": "the time limit of {:g} s",
    "session": "the session's limit",
    "budget": "the limit of the budget {of}",
    "share": "its share of the budget",
    "own-tokens": "its limit of {:,.0f} tokens",
    "own-time": "its time limit of {:g} s",
}


class Limit(Struct, frozen=True, omit_defaults=True):
    name: LimitName
    value: float = 0
    of: str = ""  # the name of a named budget

    def __str__(self) -> str:
        if self.name != "cost":
            return _WORDS[self.name].format(self.value, of=self.of)
        return (
            f"the limit of ${self.value:.2f}" if self.value == round(self.value, 2) else f"the limit of ${self.value:g}"
        )

    @property
    def is_of_run(self) -> bool:
        """Whether the task would reach it again unless an option of the run changes."""
        return self.name not in OWN_LIMITS and self.name != "share"


class Reason(Struct, frozen=True, omit_defaults=True):
    cause: Cause | Limit
    text: str = ""

    def __str__(self) -> str:
        return "; ".join(filter(None, [f"stopped at {self.limit}" if self.limit else "", self.text]))

    @property
    def limit(self) -> Limit | None:
        return self.cause if isinstance(self.cause, Limit) else None
