"""Every command and its arguments, as data. A handler is `module:function` in `commands/`."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any, NamedTuple

from relevo.domain.options import OPTIONS, Option, flag

Argument = tuple[str, dict[str, Any]]  # a name, and the rest of what `add_argument` takes


class Command(NamedTuple):
    handler: str
    about: str
    arguments: tuple[Argument, ...] = ()
    groups: tuple[str, ...] = ()


class _Words(Action):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None) -> None:
        setattr(namespace, self.dest, " ".join(values))


def _switch(name: str, about: str) -> Argument:
    return name, {"action": "store_true", "help": about}


def _value(name: str, metavar: str, about: str, **more: Any) -> Argument:
    return name, {"metavar": metavar, "help": about, **more}


def _values(name: str, metavar: str, about: str, **more: Any) -> Argument:
    return _value(name, metavar, f"{about}; may repeat", action="append", **more)


def _text(about: str, nargs: str = "*") -> Argument:
    return _value("text", "TEXT", about, nargs=nargs, action=_Words, default="")


def _task(about: str) -> Argument:
    return _value("task", "TASK", about, nargs="?")


def _option(name: str) -> Argument:
    option = OPTIONS[name]
    if option.metavar is None:
        return _switch(flag(name), option.help)
    return (_values if option.entries else _value)(flag(name), option.metavar, option.help)


def _group(option: Option) -> str:
    if not option.resumes:
        return "way of working"
    return "sandbox" if option.kind == "grant" else "models and limits"


RUN = _value("run", "RUN", "a run's id, a unique prefix of one, or `last`")
FOLDER = _value("-C", "DIR", "the workspace (this folder)", dest="folder", default=".")
JSON = _switch("--json", "print JSON alone")
SESSION = _value("--session", "ID", "follow up in this session, or in that of a run, such as `last`")
LIFT = _values("--lift", "NAME", "do not keep this option of the session, such as read-only or branch")
DETACHING = (_switch("--detach", "queue the run for workers"), _option("queue"))
WORKING = (
    _value("--slots", "N", "tasks at once (8)", type=int, default=8),
    _values("--queue", "NAME", "a queue to serve (default)", dest="queues"),
    _values("--tools", "MODULE", "load the @tool functions of a module or .py file"),
)

GROUPS = {
    title: tuple(_option(name) for name, option in OPTIONS.items() if _group(option) == title and name != "queue")
    for title in ("models and limits", "sandbox", "way of working")
}
GOING_ON = ("models and limits", "sandbox")  # a run takes these when it starts, and again when it goes on

CHAT = Command("chat:chat", "An orchestrator for AI agents that you can leave running.", (SESSION, LIFT), tuple(GROUPS))
COMMANDS = {
    "run": Command(
        "run:run",
        "do the work and print the answer",
        (
            _text("what you want; what is piped in is added, and - waits for it"),
            _value("--plan", "FILE", "run the tasks of this plan file"),
            _values("--attach", "FILE", "an image, PDF or text file to go with the request"),
            SESSION,
            LIFT,
            _value("--key", "KEY", "the same key gives the same run"),
            *DETACHING,
        ),
        tuple(GROUPS),
    ),
    "resume": Command("run:resume", "go on after a crash, Ctrl-C or a limit", (RUN, *DETACHING), GOING_ON),
    "retry": Command(
        "run:retry",
        "try failed tasks again, with what they blocked",
        (RUN, _task("only this one"), *DETACHING),
        GOING_ON,
    ),
    "answer": Command(
        "run:answer",
        "answer a question or an approval, then go on",
        (
            _value("question", "QUESTION", "the question's id"),
            _text("your answer; `yes` approves a call; - reads it from stdin", "+"),
            _switch("--detach", "only record the answer"),
        ),
    ),
    "tell": Command(
        "tell_cancel:tell",
        "add a message before an agent's next call",
        (
            RUN,
            _text("the message; - reads it from stdin", "+"),
            _value("--task", "NAME", "tell this subagent, not the root", default="root"),
        ),
    ),
    "wait": Command("run:wait", "wait for the result without working", (RUN,)),
    "cancel": Command("tell_cancel:cancel", "cancel a run or one task", (RUN, _task("only this one"))),
    "show": Command(
        "show:show",
        "print a run or one task as it stands",
        (
            RUN,
            _task("this task's report and evidence"),
            _switch("--transcript", "every message of TASK, or the root"),
            _switch("--raw", "only what TASK's coding CLI printed"),
            _switch("--traceback", "only the traceback of a fault in Relevo or a runner that failed TASK, or the root"),
        ),
    ),
    "list": Command(
        "list_events:runs",
        "list runs, newest first",
        (
            _value("--limit", "N", "how many (20)", type=int, default=20),
            _value("--before", "RUN", "start after this run"),
            _value("--search", "WORDS", "only runs with all these in their id, branch, request or plan", default=""),
            _values("--status", "STATUS", "only runs with this status", dest="statuses"),
            _value("--since", "DATE", "only runs from this day on, as YYYY-MM-DD in UTC"),
            _switch("--dead", "the dead-letter queue: each failed task, with its cause"),
        ),
    ),
    "events": Command(
        "list_events:events",
        "print a run's events",
        (RUN, _switch("--follow", "go on until the run ends, pauses or asks")),
    ),
    "diff": Command("diff_undo_apply:diff", "show what a run changed", (RUN, _task("this task's patch"))),
    "undo": Command(
        "diff_undo_apply:undo",
        "revert a run's own changes",
        (RUN, _switch("--all", "also what changed during long commands, which may be yours")),
    ),
    "apply": Command(
        "diff_undo_apply:apply",
        "put back what undo took out, or apply a held-back patch",
        (RUN, _task("the task whose patch was held back")),
    ),
    "discard": Command(
        "diff_undo_apply:discard", "drop a held-back patch or a dead letter", (RUN, _value("task", "TASK", "its task"))
    ),
    "worker": Command("worker:worker", "claim tasks until stopped", WORKING),
    "serve": Command(
        "serve:serve",
        "REST, WebSocket and the dashboard, with a worker inside",
        (
            _value("--host", "HOST", "the address to listen on (127.0.0.1)", default="127.0.0.1"),
            _value("--port", "N", "the port (8765)", type=int, default=8765),
            _values("--allow-host", "NAME", "another name that it is reached by"),
            _values("--workspace", "DIR", "offer this workspace too", dest="workspaces"),
            _switch("--no-worker", "leave the work to other workers"),
            *WORKING,
        ),
        GOING_ON,
    ),
    "mcp": Command("mcp:mcp", "let Claude Code, Codex or an editor start runs and look in on them", (), tuple(GROUPS)),
    "recall": Command(
        "recall:recall",
        "search the results of earlier runs by meaning",
        (
            _text("what to look for"),
            _value("--limit", "N", "how many (5)", type=int, default=5),
            _switch("--rebuild", "make the index again from the ledger"),
            _value("--max-cost", "USD", "the most that paid embeddings may cost to index (0.25)", type=float),
        ),
    ),
    "roles": Command(
        "roles_flows_trust:roles",
        "list the roles, or print one",
        (_value("name", "NAME", "a role", nargs="?"),),
    ),
    "flows": Command(
        "roles_flows_trust:flows",
        "list and validate the flows, or see what they make of a request",
        (_text("a request to try them on"), _value("--flow", "NAME", "select this flow too")),
    ),
    "trust": Command(
        "roles_flows_trust:trust",
        "let this workspace's settings and roles widen a run",
        (_switch("--revoke", "stop trusting it"),),
    ),
    "doctor": Command(
        "doctor:doctor",
        "check the settings, ledger, keys and sandbox",
        (_switch("--live", "also make one tiny call to the model, and say what it cost"),),
    ),
    "cost": Command(
        "cost:cost",
        "add up what all runs have spent",
        (
            _value("--by", "KEY", "day, model, workspace or budget (day)", default="day"),
            _value("--since", "DATE", "from this day on, as YYYY-MM-DD in UTC"),
        ),
    ),
    "gc": Command(
        "gc:gc",
        "remove old runs that have ended",
        (
            _value("--older-than", "DAYS", "how long ago they ended (retention_days: 30)", type=float),
            _switch("--dry-run", "only say what would be removed"),
        ),
    ),
    "demo": Command("demo:demo", "see the whole product work, with no key"),
}
