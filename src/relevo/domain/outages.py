"""Trouble at a provider is a wait until a time, which costs no attempt."""

import time

from msgspec import Struct


class Wait(Struct, frozen=True):
    """What a task waits for."""

    provider: str
    reason: str
    until: float  # when the provider is next tried, in seconds since 1970

    def __str__(self) -> str:
        return f"Waiting until {moment(self.until)}: {self.reason.rstrip('.')}."


class Outage(Struct, omit_defaults=True):
    """One provider's trouble, shared by every run and worker of the ledger."""

    reason: str = ""
    seen: float = 0  # when a call last failed or, once it is over, when one was answered
    until: float = 0
    is_stated: bool = False  # the provider named `until` itself
    waits: int = 0  # in a row, each twice as long as the last
    prober: str | None = None  # the one task that may try now
    probe_ends: float = 0
    is_over: bool = False


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))
