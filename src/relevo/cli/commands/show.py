"""`relevo show`."""

import shlex
from argparse import Namespace
from collections.abc import Iterator, Sequence
from textwrap import indent

from relevo.api import Run
from relevo.cli.output import closing_lines, questions, tables, wording
from relevo.cli.output.printing import say, say_json
from relevo.cli.startup import anywhere, to_look_at
from relevo.domain.errors import NotFoundError
from relevo.domain.messages import Entry, Prefix, Reply, ToolResult, User
from relevo.domain.plan import ROOT
from relevo.domain.results import Check, Result, TaskResult
from relevo.domain.text import ends, line


async def show(arguments: Namespace) -> int:
    name = arguments.task or ROOT
    async with anywhere(arguments) as relevo:
        found = await to_look_at(relevo, arguments.run)
        if arguments.raw:
            (say_json if arguments.json else say)(await found.raw_transcript(name))
            return 0
        if arguments.traceback:
            (say_json if arguments.json else say)(await _traceback(found, name))
            return 0
        result = await found.show()
        task = next((task for task in result.tasks if task.name == name), None)
        unknown = task is None and name != ROOT  # asking for its transcript gives the error
        entries = await found.transcript(name) if arguments.transcript or unknown else []
        if arguments.json:
            say_json(entries if arguments.transcript else task or result)
            return 0
        sections = _task(result, task) if task else _run(result, await closing_lines.next_steps(relevo, result))
        if not task:
            sections.insert(1, _section("Left out", "\n".join(map(line, (await found.servers_left_out()).values()))))
        if await found.traceback(name):
            sections.append(f"See its traceback with: relevo show {found.id} {shlex.quote(name)} --traceback")
    if arguments.transcript:
        sections.append(_section(f"Transcript of {name}", "\n\n".join(_transcript(entries)) or "It made no calls."))
    say("\n\n".join(filter(None, sections)))
    return 0


async def _traceback(run: Run, task: str) -> str:
    if text := await run.traceback(task):
        return text.rstrip()
    raise NotFoundError(
        f"Task {task} has no traceback: only one that failed by a fault in Relevo or in a runner has."
        f" See how it stands with: relevo show {run.id} {shlex.quote(task)}"
    )


def _run(result: Result, steps: list[closing_lines.Advice]) -> list[str]:
    head: dict[str, object] = {
        "Run": f"{result.run_id}, started {tables.clock(result.created, '%Y-%m-%d %H:%M')}",
        "Status": result.status,
        "Notice": result.notice,
        "Error": result.error,
        "Request": line(result.request, 400),
        "Workspace": result.repo or result.workspace,
        "Session": result.session_id if result.session_id != result.run_id else None,
        "Queue": result.queue,
        "Models": wording.models(result),
        "Limits": wording.limits(result.limits),
        "Spent": f"{wording.bill(result.usage)}, {wording.duration(result.seconds)}",
    }
    return [
        tables.facts(head),
        closing_lines.delivered(result),
        "\n".join(closing_lines.about_changes(result)),
        _section("Checks", _checks(result.checks)),
        tables.task_table(result) if result.tasks else "",
        tables.model_table(result) if result.usage_by_model else "",
        "\n".join(questions.with_commands(result.questions)),
        "\n".join(closing_lines.laid_out(steps)),
    ]


def _task(result: Result, task: TaskResult) -> list[str]:
    head: dict[str, object] = {
        "Task": f"{task.name}, of run {result.run_id}",
        "Status": f"{task.status}, {wording.count(task.attempts, 'attempt')}",
        "Notice": task.wait and str(task.wait),
        "Error": task.error,
        "Role": task.role,
        "Model": task.model,
        "Needs": ", ".join(task.depends_on),
        "Tools": ", ".join(task.tools_used),
        "Spent": wording.bill(task.usage),
    }
    return [
        tables.facts(head),
        _section("Objective", task.objective),
        _section("Report", task.summary),
        _section("Evidence", "\n".join(task.evidence)),
        _section("Checks", _checks([check for check in result.checks if check.task == task.name])),
        _section("Review", task.review or ""),
    ]


def _checks(checks: Sequence[Check]) -> str:
    lines = []
    for check in checks:
        lines.append(f"{'passed' if check.passed else 'FAILED'}  {check.name}{f' ({check.task})' * bool(check.task)}")
        if not check.passed and check.output.strip():
            lines.append(indent(ends(check.output.strip(), 500, 1500), " " * 8))
    return "\n".join(lines)


def _transcript(entries: Sequence[Entry]) -> Iterator[str]:
    system, tools = "", dict[str, str]()
    for entry in entries:
        match entry:
            case Prefix():
                if entry.system != system:
                    yield _section("system", system := entry.system)
                if entry.summary:
                    yield _section("summary of the above", entry.summary)
            case User():
                yield _section(f"user ({entry.kind})", entry.text)
            case Reply():
                tools |= {call.id: call.name for call in entry.calls}
                calls = [f"-> {call.name} {call.arguments}" for call in entry.calls]
                yield _section(entry.model or "assistant", "\n".join([entry.text, *calls]).strip() or "(blank)")
            case ToolResult():
                yield _section(f"{tools.get(entry.call_id, 'tool')} ({entry.status})", entry.text or "(blank)")


def _section(title: str, body: str) -> str:
    return f"{title}:\n{indent(body.strip(), '  ')}" if body.strip() else ""
