"""Telling how long this machine has slept: in a suspend the wall clock goes on, and the monotonic one stands still."""

import socket
import time
import zlib

from msgspec import Struct

LEAST_SECONDS = 2  # less is only one clock's drift against the other
_MACHINE = zlib.crc32(socket.gethostname().encode())


class ClockGap(Struct, frozen=True, array_like=True):
    """How far a machine's wall clock is ahead of its monotonic one. All of its processes read the same."""

    machine: int
    seconds: int


def clock_gap() -> ClockGap:
    return ClockGap(_MACHINE, round(time.time() - time.monotonic()))


def slept_between(before: ClockGap | None, after: ClockGap) -> float:
    """Nothing is known of another machine's sleep."""
    if before is None or before.machine != after.machine or after.seconds - before.seconds < LEAST_SECONDS:
        return 0
    return after.seconds - before.seconds
