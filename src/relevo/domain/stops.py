"""The limits at which an agent stops, in words. The engine writes them into gaps, and the CLI knows them there."""

SHARE = "its share of the budget"
SESSION = "the session's limit"


def cost(usd: float) -> str:
    return f"the limit of ${usd:.2f}" if usd == round(usd, 2) else f"the limit of ${usd:g}"


def tokens(count: float) -> str:
    return f"the limit of {count:,.0f} tokens"


def turns(count: int) -> str:
    return f"the limit of {count:,} turns"


def time(seconds: float) -> str:
    return f"the time limit of {seconds:g} s"


def own_tokens(count: int) -> str:
    return f"its limit of {count:,} tokens"


def own_time(seconds: float) -> str:
    return f"its time limit of {seconds:g} s"


def is_own(reason: str) -> bool:
    """Whether a task stopped at a limit of its own, which no flag raises."""
    return "its limit of " in reason or "its time limit of " in reason


def is_of_run(reason: str) -> bool:
    """Whether a task stopped at a limit that `resume` can raise."""
    return "the limit of " in reason or "the time limit of " in reason or SESSION in reason
