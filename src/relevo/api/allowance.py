"""One limit for all the runs that a caller starts, so that it cannot pass the limit by starting many."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from relevo.api.run import Run
from relevo.domain.errors import NotFoundError, UsageError
from relevo.domain.lifecycle import RUN_ENDED
from relevo.domain.options import Limits, flag

USED = {"max_cost": "cost_usd", "max_tokens": "total_tokens"}
LEAST = 0.001  # of the limit: less would buy no call


class Allowance:
    """A run that has ended has drawn what it spent, and any other its whole limit."""

    def __init__(self) -> None:
        self._drawn: dict[str, dict[str, float]] = {}  # by run
        self._runs: dict[str, Run] = {}

    def add(self, run: Run) -> None:
        self._runs[run.id] = run

    async def lowered(self, limits: Limits, given: Mapping[str, Any]) -> dict[str, Any]:
        """The options of a new run, held to what is left of `limits`."""
        at_work, options = [run.id for run in self._runs.values() if await self._count(run)], dict(given)
        for name in USED:
            most, drawn = getattr(limits, name), sum(each[name] for each in self._drawn.values())
            if most is None or not drawn:
                continue
            if (left := most - drawn) <= most * LEAST:
                raise UsageError(_refusal(name, most, at_work))
            options[name] = min(options.get(name, most), int(left) if name == "max_tokens" else left)
        return options

    async def _count(self, run: Run) -> bool:
        """Whether it may still spend."""
        with suppress(NotFoundError):  # one that was removed counts as it last did
            result = await run.show()
            goes_on = result.status not in RUN_ENDED
            self._drawn[run.id] = {
                name: max(getattr(result.usage, used) or 0, goes_on * (getattr(result.limits, name) or 0))
                for name, used in USED.items()
            }
            return goes_on
        return False


def _refusal(name: str, most: float, at_work: list[str]) -> str:
    whole = f"This server's {name} of {most:,.15g} is for all of its runs together"
    if at_work:
        return (
            f"{whole}, and what is left is set aside for: {', '.join(at_work)}. Wait, or cancel."
            " To have runs side by side, start each with a lower max_cost."
        )
    return f"{whole}, and they have used it. Ask the user to restart the server, or to raise its {flag(name)}."
