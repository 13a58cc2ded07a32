"""YAML as plain data, built from the parser's events so that nothing is dropped, guessed or blown up.

`yaml.compose` would drop a leading `!`, has no limit on depth, and takes five times as long on a large plan.
It only finds the line of a fault, in text that has been read.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from relevo.settings.shapes import MAX_DEPTH, Bare, Place

MAX_EXPANDED = 100_000_000
_VALUE_SIZE = 20  # what a value counts for besides its text
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class YamlError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def parse(text: str) -> object:
    try:
        return _Builder(text).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        if error.context_mark and re.search("end of stream|expected ':'|',' or", error.problem or ""):
            mark = error.context_mark  # where the unclosed thing began
        line = mark.line if mark else 0
        tabbed = "\t" in "".join(text.split("\n")[line : line + 1])
        fix = "indent with spaces, not tabs" if tabbed else "check the indent, and quote text that holds : { [ * or #"
        raise YamlError(line + 1, f"not valid YAML ({error.problem}): {fix}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise YamlError(line, f"holds the control character U+{error.character:04X}: remove it") from None


def line_of(text: str, place: Place) -> int:
    """The line of the value at `place`, or of the nearest thing around it."""
    try:
        node = yaml.compose(text, Loader=_Loader)
    except yaml.YAMLError:  # JSON that YAML cannot read
        return 1
    line = node.start_mark.line if node else 0
    for part in place:
        if isinstance(node, yaml.MappingNode) and (pairs := [pair for pair in node.value if pair[0].value == part]):
            key, node = pairs[0]
            line = key.start_mark.line
        elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line
    return line + 1


def _refuse(event: Any, message: str) -> YamlError:
    return YamlError(event.start_mark.line + 1, message)


class _Builder:
    def __init__(self, text: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=_Loader)
        self._lines = text.split("\n") if re.search(r" #\d", text) else []
        self._anchors: dict[str, tuple[object, int]] = {}
        self._size = 0

    def document(self) -> object:
        data: object = ""
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                if (value := self._value(event, 0)) and data:
                    raise _refuse(event, "a second YAML document starts here: remove the --- above it")
                data = data or value
        return {} if data == "" else data

    def _value(self, event: Any, depth: int) -> object:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if event.tag:  # `check: ! grep x` would silently lose its `!`
            raise _refuse(event, "YAML reads a leading ! as a tag: put the value in quotes")
        if depth > MAX_DEPTH:
            raise _refuse(event, f"nested more than {MAX_DEPTH} levels deep: flatten it")
        before = self._size
        self._size += _VALUE_SIZE
        value: object
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._members()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _scalar(self, event: Any) -> str:
        self._size += len(event.value)
        if event.style:
            return str(event.value)
        end = event.end_mark
        if end.line < len(self._lines) and re.match(r" #\d", self._lines[end.line][end.column :]):
            raise _refuse(event, "YAML reads the rest of this line from # as a comment: put the value in quotes")
        return Bare(event.value)

    def _alias(self, event: Any) -> object:
        if event.anchor not in self._anchors:
            raise _refuse(event, f"*{event.anchor} refers to no anchor above it: if it is text, put it in quotes")
        value, size = self._anchors[event.anchor]
        self._size += size
        if self._size > MAX_EXPANDED:
            raise _refuse(event, f"the aliases expand to over {MAX_EXPANDED // 10**6} MB: use fewer")
        return value

    def _mapping(self, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        inherited: dict[str, object] = {}
        for event in self._members():
            key, value = self._value(event, depth), self._value(next(self._events), depth)
            if not isinstance(key, str):
                raise _refuse(event, "a key must be text: put a value that starts with { or [ in quotes")
            if key in own:
                raise _refuse(event, f"{key} is given twice: keep one")
            if key != "<<":
                own[str(key)] = value
                continue
            for merged in value if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise _refuse(event, "<< takes the alias of a set of keys, such as *defaults")
                inherited = merged | inherited
        return inherited | own
