"""When a provider is busy, all of this process's agents give it room."""

import random
import time

from msgspec import Struct

FIRST_SECONDS = 0.5
MOST_SECONDS = 30


class Cooldown(Struct):
    until: float = 0
    successes: int = 0
    found_up: dict[str, float] = {}  # when the ledger last knew of no outage, by model
    no_flex_until: dict[str, float] = {}  # by model

    @property
    def seconds_left(self) -> float:
        """With jitter, so that those who wait do not all return at once."""
        left = self.until - time.monotonic()
        return left + random.uniform(0, FIRST_SECONDS) if left > 0 else 0

    def back_off(self, tries: int, retry_after: float | None) -> float:
        """Start a shared pause, and return how long the refused caller itself should wait."""
        self.until = max(self.until, time.monotonic() + (retry_after or FIRST_SECONDS / 2))
        own: float = min(FIRST_SECONDS * 2 ** min(tries, 16), MOST_SECONDS) * random.uniform(0.5, 1)
        return max(own, self.seconds_left)
