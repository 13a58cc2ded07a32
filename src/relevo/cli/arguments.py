"""Every command and its flags. A command's handler is `module:function` in this package."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any, NoReturn

from relevo.domain.errors import UsageError
from relevo.domain.options import Options


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def parse(argv: Sequence[str] | None) -> Namespace:
    parser = _Parser(prog="relevo", description="An orchestrator for AI agents that you can leave running.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, handler: str, about: str, *, run: bool = False) -> ArgumentParser:
        added = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        added.set_defaults(handler=handler)
        added.add_argument("--json", action="store_true", help="print JSON alone")
        added.add_argument("-C", dest="folder", metavar="DIR", default=".", help="the workspace (this folder)")
        if run:
            added.add_argument("run", metavar="RUN", help="a run's id, a unique prefix of one, or `last`")
        return added

    run = command("run", "running:run", "do the work and print the answer")
    run.add_argument("text", metavar="TEXT", nargs="?", default="", help="what you want; - reads it from stdin")
    _going_on(run)
    _starting(run)
    _going_on(command("resume", "running:resume", "go on after a crash, Ctrl-C or a limit", run=True))
    retry = command("retry", "running:retry", "try failed tasks again, with what they blocked", run=True)
    retry.add_argument("task", metavar="TASK", nargs="?")
    _going_on(retry)
    answer = command("answer", "running:answer", "answer a question, then go on")
    answer.add_argument("question", metavar="QUESTION")
    answer.add_argument("text", metavar="TEXT")
    answer.add_argument("--detach", action="store_true", help="only record the answer")
    command("wait", "running:wait", "wait for the result without working", run=True)
    tell = command("tell", "running:tell", "add a message before an agent's next call", run=True)
    tell.add_argument("text", metavar="TEXT")
    tell.add_argument("--task", metavar="NAME", default="root")
    command("cancel", "running:cancel", "cancel a run or one task", run=True).add_argument("task", nargs="?")
    command("show", "looking:show", "print a run as it stands", run=True)
    listing = command("list", "looking:runs", "list runs, newest first")
    listing.add_argument("--dead", action="store_true", help="the dead-letter queue")
    events = command("events", "looking:events", "print a run's events", run=True)
    events.add_argument("--follow", action="store_true")
    command("diff", "changes:diff", "show what a run changed", run=True).add_argument("task", nargs="?")
    command("undo", "changes:undo", "revert a run's own changes", run=True)
    command("apply", "changes:apply", "apply a patch that was held back", run=True).add_argument("task")
    _working(command("worker", "worker:worker", "claim tasks until stopped"))
    serve = command("serve", "serve:serve", "REST, WebSocket and the dashboard, with a worker inside")
    _working(serve)
    serve.add_argument("--host", default="127.0.0.1")
    serve.add_argument("--port", type=int, default=8765)
    serve.add_argument("--allow-host", action="append", metavar="NAME", help="another name that it is reached by")
    serve.add_argument("--workspace", dest="workspaces", action="append", metavar="DIR", help="offer this one too")
    serve.add_argument("--no-worker", action="store_true", help="leave the work to other workers")
    _limits(serve)
    recall = command("recall", "recall:recall", "search the results of earlier runs by meaning")
    recall.add_argument("text", metavar="TEXT", nargs="?", default="")
    recall.add_argument("--limit", type=int, default=5, metavar="N")
    recall.add_argument("--rebuild", action="store_true", help="make the index again from the ledger")
    command("demo", "demo:demo", "see the whole product work, with no key")
    return parser.parse_args(argv)


def options(arguments: Namespace) -> dict[str, Any]:
    """The options of a run that were given as flags."""
    return {name: value for name, value in vars(arguments).items() if name in Options.__struct_fields__ and value}


def _working(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--slots", type=int, default=8, metavar="N", help="tasks at once (8)")
    add("--queue", dest="queues", action="append", metavar="NAME", help="a queue to serve (default); may repeat")
    add("--tools", action="append", metavar="MODULE", help="load the @tool functions of a module or .py file")


def _going_on(parser: ArgumentParser) -> None:
    """Flags that a run takes when it starts, and again when it goes on."""
    _limits(parser)
    parser.add_argument("--detach", action="store_true", help="queue the run for workers")
    parser.add_argument("--queue", metavar="NAME", help="the queue, with --detach (default)")


def _limits(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", metavar="P/NAME", help="the root's model")
    add("--subagent-model", metavar="A,B", help="subagents' models, tried in order")
    add("--max-cost", metavar="USD", help="for the whole run ($5 where prices are known)")
    add("--max-tokens", metavar="N", help="for the whole run (2,000,000 where prices are unknown)")
    add("--max-turns", metavar="N", help="for each agent (200)")
    add("--timeout", metavar="SECONDS", help="of work (8 hours)")
    add("--concurrency", metavar="N", help="tasks at once (3)")
    add("--max-tasks", metavar="N", help="in one delegation (6)")
    add("--session-max-cost", metavar="USD", help="for all the runs of the session")
    add("--session-max-tokens", metavar="N", help="for all the runs of the session")
    add("--allow-network", action="store_true", help="let commands use the network")
    add("--allow-write", action="append", metavar="DIR", help="let commands write there too")
    add("--pass-env", action="append", metavar="NAME", help="let commands see this secret variable")
    add("--no-sandbox", action="store_true", help="run commands with all of your access")


def _starting(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--agent", metavar="NAME", help="give TEXT to claude-code or codex, as one checked task")
    add("--read-only", action="store_true", help="change nothing in the workspace")
    add("--no-worktrees", action="store_true", help="let subagents edit in place, under locks")
    add("--branch", metavar="NAME", help="leave your files alone, and commit each checked change there")
    add("--unattended", action="store_true", help="ask nobody, and refuse calls that need approval")
    add("--check", action="append", metavar="CMD", help="a command that the result must pass")
    add("--review", action="store_true", help="have each subagent's report reviewed")
    add("--flow", metavar="NAME")
    add("--plan", metavar="FILE")
    add("--session", metavar="ID", help="follow up in this session")
    add("--key", help="the same key gives the same run")
