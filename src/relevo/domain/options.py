"""The options of a run. Flags, variables, settings files, Python and HTTP all use these names.

An option is one field here. Its `Option` says all that the flags, settings, trust and HTTP need to know of it.
"""

from typing import Annotated, Any, Literal, get_args, get_type_hints

from msgspec import Meta, Struct

# The upper bounds refuse infinity and what no column holds; the lower ones refuse NaN too.
Count = Annotated[int, Meta(ge=0, le=10**15)]
Positive = Annotated[int, Meta(ge=1, le=10**9)]
Whole = Annotated[int, Meta(ge=0, le=10**9)]
Prose = Annotated[str, Meta(max_length=200_000)]
Money = Annotated[float, Meta(ge=0, le=10**9)]
Seconds = Annotated[float, Meta(gt=0, le=10**9)]
LOWEST_PORT = 1024  # a sandbox has no right to listen below it, and so cannot pass connections on
Port = Annotated[int, Meta(ge=LOWEST_PORT, le=65_535)]
Name = Annotated[str, Meta(pattern=r"^[^\x00-\x1f\x7f]{1,300}$")]
Effort = Literal["low", "medium", "high"]

DEFAULT_COST = 5.0
DEFAULT_TOKENS = 2_000_000


class Option(Struct, frozen=True):
    """What there is to know of an option, beside its type and default.

    Its `kind` says which values let a run do more. A `limit` does when higher, a `grant` when on or with more entries,
    and a `restriction` when off. Any change to a `choice` may, so a workspace needs trust to make one.
    """

    help: str
    metavar: str | None = None  # a switch has none
    kind: Literal["limit", "grant", "restriction", "choice"] = "choice"
    resumes: bool = False  # it can change when a run goes on
    remote: bool = False  # a remote caller may set it, within the server's own as far as `kind` tells
    entries: Literal["texts", "names", "paths", "ports"] | None = None  # of one that repeats; commas part names too


def _limit(about: str, metavar: str = "N") -> Option:
    return Option(about, metavar, "limit", resumes=True, remote=True)


class Limits(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    max_cost: Annotated[Money | None, _limit("for the whole run ($5 where prices are known)", "USD")] = None
    max_tokens: Annotated[Count | None, _limit("for the whole run (2,000,000 where prices are unknown)")] = None
    max_turns: Annotated[Positive, _limit("for each agent (200)")] = 200
    timeout: Annotated[Seconds, _limit("of work (8 hours)", "SECONDS")] = 8 * 3600
    concurrency: Annotated[Positive, _limit("tasks at once (3)")] = 3
    max_tasks: Annotated[Whole, _limit("in one delegation (6); with 0 the root cannot delegate")] = 6


class Options(Limits, frozen=True, kw_only=True):
    model: Annotated[str | None, Option("the root's model", "P/NAME", resumes=True, remote=True)] = None
    subagent_model: Annotated[
        tuple[str, ...], Option("subagents' models, tried in order", "A,B", resumes=True, remote=True, entries="names")
    ] = ()
    effort: Annotated[
        Effort | None, Option("how much the models think: low, medium or high", "LEVEL", resumes=True, remote=True)
    ] = None
    economy: Annotated[
        bool, Option("use the provider's slower half-price tier, where it has one", resumes=True, remote=True)
    ] = False
    agent: Annotated[
        str | None, Option("give the request to claude-code or codex, as one checked task", "NAME", remote=True)
    ] = None
    instructions: Annotated[Prose | None, Option("replaces the root's description of itself", "TEXT", remote=True)] = (
        None
    )
    read_only: Annotated[bool, Option("change nothing in the workspace", kind="restriction", remote=True)] = False
    no_worktrees: Annotated[bool, Option("let subagents edit in place, under locks", remote=True)] = False
    branch: Annotated[
        Name | None,
        Option("leave your files alone, and commit each checked change there", "NAME", "restriction", remote=True),
    ] = None
    repo: Annotated[
        str | None, Option("with --branch: work on a clone of that repository, and push to it", "URL", remote=True)
    ] = None
    allow_network: Annotated[bool, Option("let commands use the network", kind="grant", resumes=True, remote=True)] = (
        False
    )
    allow_write: Annotated[
        tuple[str, ...],
        Option("let commands write there too", "DIR", "grant", resumes=True, remote=True, entries="paths"),
    ] = ()
    allow_read: Annotated[
        tuple[str, ...],
        Option("let commands read there too", "DIR", "grant", resumes=True, remote=True, entries="paths"),
    ] = ()
    allow_port: Annotated[
        tuple[Port, ...],
        Option(
            "let commands reach this port of this machine", "N", "grant", resumes=True, remote=True, entries="ports"
        ),
    ] = ()
    pass_env: Annotated[
        tuple[str, ...],
        Option("let commands see this secret variable", "NAME", "grant", resumes=True, remote=True, entries="names"),
    ] = ()
    no_sandbox: Annotated[
        bool, Option("run commands with all of your access", kind="grant", resumes=True, remote=True)
    ] = False
    unattended: Annotated[bool, Option("ask nobody, and refuse calls that need approval", remote=True)] = False
    check: Annotated[
        tuple[str, ...], Option("a command that the result must pass", "CMD", remote=True, entries="texts")
    ] = ()
    review: Annotated[bool, Option("have each subagent's report reviewed", remote=True)] = False
    flow: Annotated[str | None, Option("narrow the run with this flow", "NAME", remote=True)] = None
    queue: Annotated[Name, Option("with --detach (default)", "NAME", resumes=True, remote=True)] = "default"
    budget: Annotated[Name | None, Option("also draw on this named budget", "NAME", "restriction", remote=True)] = None
    session_max_cost: Annotated[Money | None, _limit("for all the runs of the session", "USD")] = None
    session_max_tokens: Annotated[Count | None, _limit("for all the runs of the session")] = None


TYPES: dict[str, Any] = get_type_hints(Options, include_extras=True)
OPTIONS: dict[str, Option] = {name: get_args(annotated)[-1] for name, annotated in TYPES.items()}


def flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"
