"""What a follow-up keeps of the run before it, unless it says otherwise, however it is started."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from relevo.domain.errors import UsageError
from relevo.domain.options import DEFAULT_COST, DEFAULT_TOKENS, OPTIONS, Limits, Options
from relevo.domain.runs import Request
from relevo.ledger import overview, sessions, views
from relevo.ledger.store import Tx

STEP = {"max_cost": DEFAULT_COST, "max_tokens": DEFAULT_TOKENS}  # what may be added where the caller has no limit
_NARROWING = ("unattended", "review", "flow", "repo")  # beside the options whose kind is `restriction`


async def kept(tx: Tx, given: str, own: Options, key: str | None = None, here: Path | None = None) -> dict[str, Any]:
    """The options by which the session is held tighter, or elsewhere, than a new run with the caller's `own`."""
    session = await overview.session(tx, await views.resolve_session(tx, given, here))
    last = await sessions.run_before(tx, session.id, key)
    found = _of_run(await views.request(tx, last), own) if last else {}
    for name, limit in session.limits.items():  # or the caller's would replace a lower one
        if limit is not None and (most := getattr(own, name)) is not None:
            found[name] = min(limit, most)
    return found


def applied(found: Mapping[str, Any], asked: Mapping[str, Any], lift: Iterable[str], own: Options) -> dict[str, Any]:
    """Those that the follow-up neither gives again nor lifts. Its checks come after the caller's own."""
    lifted = {name.replace("-", "_") for name in ([lift] if isinstance(lift, str) else lift or ())}
    if unknown := lifted - OPTIONS.keys():
        raise UsageError(
            f"{min(unknown)!r} is no option, so it cannot be lifted. Name one such as read-only or branch."
        )
    left = {name: value for name, value in found.items() if asked.get(name) is None and name not in lifted}
    return left | {"check": own.check + left["check"]} if "check" in left else left


def ceiling(name: str, own: Options, has: Options | None) -> float | None:
    """The most that a limit may be, for a new run or for one that `has` these options."""
    most: float | None = getattr(own, name)
    so_far: float | None = getattr(has, name) if has else 0
    if most is not None:
        return max(most, so_far or 0)
    step = STEP.get(name)
    if step is None or so_far is None or (own.max_cost is not None and has is None):
        return None  # the run has no such limit, so any value narrows it
    return so_far + step


def _of_run(earlier: Request, own: Options) -> dict[str, Any]:
    has = earlier.options
    names = [name for name, option in OPTIONS.items() if option.kind == "restriction" or name in _NARROWING]
    found = {name: value for name in names if (value := getattr(has, name)) and value != getattr(own, name)}
    if checks := tuple(check for check in has.check if check not in own.check):
        found["check"] = checks
    for name in Limits.__struct_fields__:
        value, most = getattr(has, name), getattr(own, name)
        # A default depends on the model, which may change, and a flow sets its own limits.
        is_default = value == STEP.get(name) and not (name == "max_cost" and earlier.cost_given and most)
        was_chosen = value is not None and not is_default and value != earlier.narrowing.limits.get(name)
        if was_chosen and (most is None or value < most):
            found[name] = min(value, ceiling(name, own, None) or value)
    return found
