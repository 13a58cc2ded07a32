"""Making one task for each item of a `for_each`, in a plan file or in a `delegate` call."""

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import structs

from relevo.domain.plan import TaskSpec
from relevo.plans.for_each import ITEM, Matcher, in_command
from relevo.settings.documents import MEGABYTE, printable
from relevo.settings.shapes import Fault

MAX_TEXT = 200 * MEGABYTE
MAX_DEPENDENCIES = 1_000_000
LONGEST_LABEL = 240

_PROSE = ("objective", "context", "output_format", "boundaries")
_COMMANDS = ("command", "check")


class Entry(NamedTuple):
    """A task as it was written, with its items if it has `for_each`."""

    task: TaskSpec
    items: list[str] | None = None
    are_paths: bool = False

    def repeated(self, at: int, for_each: str | list[str], matcher: Matcher) -> "Entry":
        """For each match of a glob, or each item of a list. `at` is its position in the plan."""
        if isinstance(for_each, list):
            if not for_each or not all(map(str.strip, for_each)):
                raise Fault((at, "for_each"), "is empty, or has a blank item: give a glob, or a list of texts")
            return Entry(self.task, list(dict.fromkeys(for_each)))
        try:
            return Entry(self.task, matcher.matches(for_each), are_paths=True)
        except ValueError as error:
            raise Fault((at, "for_each"), str(error)) from None

    def name_for(self, item: str) -> str:
        name = self.task.name
        return (name if ITEM in name else f"{name}:{ITEM}").replace(ITEM, _label(item))

    def texts(self) -> dict[str, str]:
        return {key: text for key in (*_PROSE, *_COMMANDS) if (text := getattr(self.task, key))}


def expand(written: Iterable[Entry], most_tasks: int) -> tuple[list[int], list[TaskSpec]]:
    """The position of the entry that each task comes from, and the tasks. Raises Fault."""
    entries: list[Entry] = []
    count = size = 0
    for at, entry in enumerate(written):
        entries.append(entry)
        items, texts = entry.items or [""], entry.texts().values()
        count += len(items)
        size += len(items) * sum(map(len, texts)) + sum(map(len, items)) * sum(text.count(ITEM) for text in texts)
        if count > most_tasks or size > MAX_TEXT:
            limit = f"{most_tasks:,} tasks" if count > most_tasks else f"{MAX_TEXT // MEGABYTE} MB of text"
            raise Fault((at,), f"takes the plan over the limit of {limit}: split the plan")
    return _expanded(entries)


def _label(item: str) -> str:
    """An item as part of a task's name, which is one short line."""
    label = printable(item)
    if len(label) <= LONGEST_LABEL and label == label.strip():
        return label
    return f"{label.strip()[:60]}…{zlib.crc32(label.encode()):08x}"


def _expanded(entries: list[Entry]) -> tuple[list[int], list[TaskSpec]]:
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


def _groups(entries: list[Entry]) -> dict[str, list[str]]:
    """The names that each `for_each` task stands for."""
    first: dict[str, Entry] = {}
    groups: dict[str, list[str]] = {}
    for at, entry in enumerate(entries):
        name = entry.task.name
        other = first.setdefault(name, entry)
        if other is not entry and ITEM not in name and (entry.items or other.items):
            raise Fault((at, "name"), "is also an earlier task's: give each its own")
        if entry.items:
            groups.setdefault(name, []).extend(map(entry.name_for, entry.items))
    return groups


def _filled(at: int, entry: Entry, item: str) -> TaskSpec:
    texts: dict[str, Any] = {}
    for key, text in entry.texts().items():
        try:
            texts[key] = (
                in_command(text, item, is_path=entry.are_paths) if key in _COMMANDS else text.replace(ITEM, item)
            )
        except ValueError as error:
            raise Fault((at, key), str(error)) from None
    depends_on = tuple(name.replace(ITEM, _label(item)) for name in entry.task.depends_on)
    return structs.replace(entry.task, name=entry.name_for(item), depends_on=depends_on, **texts)
