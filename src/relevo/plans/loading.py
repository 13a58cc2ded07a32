"""Reading a plan that a person wrote. It is expanded and checked whole before anything runs."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from relevo.domain.errors import UsageError
from relevo.domain.plan import PlanError, TaskSpec, check_plan
from relevo.plans.expansion import Entry, expand
from relevo.plans.for_each import ITEM, Matcher
from relevo.settings.documents import MEGABYTE, Document, printable, read_text, yaml_document
from relevo.settings.shapes import Fault, fields_of, suggestion
from relevo.settings.values import Text
from relevo.settings.yaml_tree import line_of

MAX_FILE = 50 * MEGABYTE
MAX_TASKS = 100_000


class _Repetition(Struct):
    for_each: tuple[Text, ...] | None = None  # a glob is read as a list of one


def load_plan(
    source: Path | Sequence[Mapping[str, object]],
    workspace: Path | None,
    roles: Collection[str],
    agents: Collection[str],
    env: Mapping[str, str] = os.environ,
) -> tuple[TaskSpec, ...]:
    matcher = Matcher(workspace, env)
    if not isinstance(source, Path):
        try:
            return _tasks(source, matcher, roles, agents)
        except Fault as fault:
            raise UsageError(printable(f"the plan: {_described(fault, source)}")) from None
    document = _document(source, read_text(source, MAX_FILE, pipe=True))
    with document.checking():
        written = _listed(document.data)
    try:
        return _tasks(written, matcher, roles, agents)
    except Fault as fault:
        top = () if written is document.data else ("tasks",)
        raise document.error((*top, *fault.place), _described(fault, written)) from None


def _document(path: Path, text: str) -> Document:
    """Programs write plans as JSON, and YAML refuses some of that, such as an escaped emoji."""
    try:
        return Document(path, json.loads(text, object_pairs_hook=_unique), lambda place: line_of(text, place))
    except (ValueError, RecursionError):  # it is YAML, or has a fault whose line YAML can name
        return yaml_document(path, text)


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return table


def _listed(data: object) -> list[object]:
    if isinstance(data, dict):
        for key in data:
            if key != "tasks" and not key.startswith("x-"):  # x- keys hold anchors
                raise Fault((key,), f"is not a known key: {suggestion(key, ['tasks'])}")
        data = data.get("tasks") or []
    if not isinstance(data, list):
        raise Fault((), "must hold `tasks:` and then a list: start each task with -")
    return data


def _described(fault: Fault, written: Sequence[object]) -> str:
    if not fault.place or isinstance(fault.__cause__, PlanError):
        return fault.problem
    at = int(fault.place[0])
    name = task.get("name") if isinstance(task := written[at], Mapping) else None
    label = f"task {name[:300]!r}" if name and isinstance(name, str) else f"task {at + 1}"
    field = Fault(fault.place[1:], "").field
    return f"{label}: {field} {fault.problem}" if field else f"{label} {fault.problem}"


def _tasks(
    written: Sequence[object], matcher: Matcher, roles: Collection[str], agents: Collection[str]
) -> tuple[TaskSpec, ...]:
    origins, tasks = expand((_entry(at, data, matcher) for at, data in enumerate(written)), MAX_TASKS)
    try:
        check_plan(tasks, roles, agents)
    except PlanError as error:
        raise Fault(() if error.task is None else (origins[error.task],), str(error)) from error
    return tuple(tasks)


def _entry(at: int, data: object, matcher: Matcher) -> Entry:
    fields = fields_of(data, TaskSpec, _Repetition, place=(at,))
    if "name" not in fields:
        raise Fault((at,), "has no name: add one")
    given = fields.pop("for_each", None)
    entry = Entry(TaskSpec(**fields))
    if given is None:
        return entry
    if not any(ITEM in text for text in (entry.task.name, *entry.texts().values())):
        raise Fault((at, "for_each"), f"would repeat the same task: put {ITEM} where each match belongs")
    is_list = isinstance(data, Mapping) and isinstance(data["for_each"], list | tuple | set | frozenset)
    return entry.repeated(at, list(given) if is_list else given[0], matcher)
