"""The options of a run. Flags, variables, settings files, Python and HTTP all use these names."""

from typing import Annotated

from msgspec import Meta, Struct

# The upper bounds refuse infinity and what no column holds; the lower ones refuse NaN too.
Count = Annotated[int, Meta(ge=0, le=10**15)]
Positive = Annotated[int, Meta(ge=1, le=10**9)]
Money = Annotated[float, Meta(ge=0, le=10**9)]
Seconds = Annotated[float, Meta(gt=0, le=10**9)]
Name = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f]{1,300}$")]

DEFAULT_COST = 5.0
DEFAULT_TOKENS = 2_000_000


class Limits(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    max_cost: Money | None = None
    max_tokens: Count | None = None
    max_turns: Positive = 200
    timeout: Seconds = 8 * 3600
    concurrency: Positive = 3
    max_tasks: Positive = 6


class Options(Limits, frozen=True, kw_only=True):
    model: str | None = None
    subagent_model: tuple[str, ...] = ()
    agent: str | None = None
    read_only: bool = False
    no_worktrees: bool = False
    branch: Name | None = None
    allow_network: bool = False
    allow_write: tuple[str, ...] = ()
    pass_env: tuple[str, ...] = ()
    no_sandbox: bool = False
    unattended: bool = False
    check: tuple[str, ...] = ()
    review: bool = False
    flow: str | None = None
    queue: Name = "default"
    session_max_cost: Money | None = None
    session_max_tokens: Count | None = None
