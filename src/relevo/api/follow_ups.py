"""What a remote follow-up keeps of the run before it, unless it says otherwise."""

from typing import Any

from relevo.domain.options import DEFAULT_TOKENS, OPTIONS, Limits, Options
from relevo.domain.runs import Request

_NARROWING = ("unattended", "review", "flow")  # beside the options whose kind is `restriction`


def kept(earlier: Request, own: Options) -> dict[str, Any]:
    """The options by which `earlier` was held tighter than the server's `own` hold a run."""
    has = earlier.options
    names = [name for name, option in OPTIONS.items() if option.kind == "restriction" or name in _NARROWING]
    found = {name: getattr(has, name) for name in names if getattr(has, name) and not getattr(own, name)}
    if has.repo not in (None, own.repo):  # or its branch would be made in another repository
        found["repo"] = has.repo
    if checks := tuple(check for check in has.check if check not in own.check):
        found["check"] = checks
    # A default depends on the model, which may change, and a flow sets its own limits.
    not_chosen = {*earlier.narrowing.limits, *([] if earlier.cost_given else ["max_cost"])}
    not_chosen |= {"max_tokens"} if has.max_tokens == DEFAULT_TOKENS else set()
    for name in Limits.__struct_fields__:
        value, most = getattr(has, name), getattr(own, name)
        if name not in not_chosen and value is not None and (most is None or value < most):
            found[name] = value
    return found
