"""Reading a plan that a person wrote. It is expanded and checked whole before anything runs."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, structs

from relevo.domain.errors import UsageError
from relevo.domain.plan import PlanError, TaskSpec, check_plan
from relevo.plans.for_each import ITEM, Matcher, in_command
from relevo.settings.documents import MEGABYTE, Document, printable, read_text, yaml_document
from relevo.settings.shapes import Fault, fields_of, suggestion
from relevo.settings.values import Text
from relevo.settings.yaml_tree import line_of

MAX_FILE = 50 * MEGABYTE
MAX_TEXT = 200 * MEGABYTE
MAX_TASKS = 100_000
MAX_DEPENDENCIES = 1_000_000

_PROSE = ("objective", "context", "output_format", "boundaries")
_COMMANDS = ("command", "check")


class _Repetition(Struct):
    for_each: Text | None = None


class _Entry(NamedTuple):
    """A task as it was written, with its matches if it has `for_each`."""

    task: TaskSpec
    items: list[str] | None

    def name_for(self, item: str) -> str:
        name = self.task.name
        return (name if ITEM in name else f"{name}:{ITEM}").replace(ITEM, printable(item))

    def texts(self) -> dict[str, str]:
        return {key: text for key in (*_PROSE, *_COMMANDS) if (text := getattr(self.task, key))}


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
    entries: list[_Entry] = []
    count = size = 0
    for at, data in enumerate(written):
        entries.append(entry := _entry(at, data, matcher))
        copies = len(entry.items) if entry.items else 1
        count += copies
        size += copies * sum(map(len, entry.texts().values()))
        if count > MAX_TASKS or size > MAX_TEXT:
            limit = f"{MAX_TASKS:,} tasks" if count > MAX_TASKS else f"{MAX_TEXT // MEGABYTE} MB of text"
            raise Fault((at,), f"takes the plan over the limit of {limit}: split the plan")
    origins, tasks = _expanded(entries)
    try:
        check_plan(tasks, roles, agents)
    except PlanError as error:
        raise Fault(() if error.task is None else (origins[error.task],), str(error)) from error
    return tuple(tasks)


def _entry(at: int, data: object, matcher: Matcher) -> _Entry:
    fields = fields_of(data, TaskSpec, _Repetition, place=(at,))
    if "name" not in fields:
        raise Fault((at,), "has no name: add one")
    pattern = fields.pop("for_each", None)
    entry = _Entry(TaskSpec(**fields), None)
    if pattern is None:
        return entry
    if not any(ITEM in text for text in (entry.task.name, *entry.texts().values())):
        raise Fault((at, "for_each"), f"would repeat the same task: put {ITEM} where each match belongs")
    try:
        return entry._replace(items=matcher.matches(pattern))
    except ValueError as error:
        raise Fault((at, "for_each"), str(error)) from None


def _expanded(entries: list[_Entry]) -> tuple[list[int], list[TaskSpec]]:
    """Each task, and the position of the entry that it comes from."""
    groups = _groups(entries)
    origins: list[int] = []
    tasks: list[TaskSpec] = []
    dependencies = 0
    for at, entry in enumerate(entries):
        for task in (_filled(at, entry, item) for item in entry.items) if entry.items else [entry.task]:
            names = dict.fromkeys(name for given in task.depends_on for name in groups.get(given, (given,)))
            if (dependencies := dependencies + len(names)) > MAX_DEPENDENCIES:
                advice = f"pair tasks with {ITEM}, or put one task between the two groups"
                raise Fault((at, "depends_on"), f"passes the limit of {MAX_DEPENDENCIES:,} dependencies: {advice}")
            origins.append(at)
            tasks.append(structs.replace(task, depends_on=tuple(names)))
    return origins, tasks


def _groups(entries: list[_Entry]) -> dict[str, list[str]]:
    """The names that each `for_each` task stands for."""
    first: dict[str, _Entry] = {}
    groups: dict[str, list[str]] = {}
    for at, entry in enumerate(entries):
        name = entry.task.name
        other = first.setdefault(name, entry)
        if other is not entry and ITEM not in name and (entry.items or other.items):
            raise Fault((at, "name"), "is also an earlier task's: give each its own")
        if entry.items:
            groups.setdefault(name, []).extend(map(entry.name_for, entry.items))
    return groups


def _filled(at: int, entry: _Entry, item: str) -> TaskSpec:
    texts: dict[str, Any] = {}
    for key, text in entry.texts().items():
        try:
            texts[key] = in_command(text, item) if key in _COMMANDS else text.replace(ITEM, item)
        except ValueError as error:
            raise Fault((at, key), str(error)) from None
    depends_on = tuple(name.replace(ITEM, printable(item)) for name in entry.task.depends_on)
    return structs.replace(entry.task, name=entry.name_for(item), depends_on=depends_on, **texts)
