"""Finding and reading TOML, YAML and Markdown with front matter. Every fault names its file and line."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from relevo.domain.errors import UsageError
from relevo.settings.shapes import Fault, Place

MEGABYTE = 1_000_000


class Document(NamedTuple):
    path: Path
    data: Any
    line_of: Callable[[Place], int]

    def error(self, place: Place, message: str) -> UsageError:
        return error_at(self.path, self.line_of(place), message)

    @contextmanager
    def checking(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            raise self.error(fault.place, f"{fault.field or 'the file'} {fault.problem}") from None


def printable(text: str) -> str:
    """`text` with line breaks and terminal controls written as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def error_at(path: Path, line: int | None, message: str) -> UsageError:
    return UsageError(printable(f"{path}:{line}: {message}" if line else f"{path}: {message}"))


def entries_of(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise error_at(folder, None, f"cannot be read ({error.strerror}): check its permissions") from None


def child(folder: Path, name: str) -> Path:
    """`folder / name`, in whichever letter case it exists."""
    if os.path.lexists(exact := folder / name):
        return exact
    return next((folder / entry.name for entry in entries_of(folder) if entry.name.lower() == name.lower()), exact)


def files_in(folder: Path, *suffixes: str) -> dict[str, Path]:
    """The folder's files of one kind, by their name in lower case and without its suffix."""
    found: dict[str, Path] = {}
    for entry in entries_of(folder):
        name, dot, suffix = entry.name.lower().rpartition(".")
        if dot + suffix not in suffixes or entry.name.startswith((".", "~", "#")) or name == "readme":
            continue
        path = folder / entry.name
        if name in found:
            raise error_at(path, None, f"has the same name as {found[name].name}: rename or remove one")
        found[name] = path
    return found


def read_text(path: Path, limit: int = MEGABYTE, *, pipe: bool = False) -> str:
    try:
        if not pipe and path.exists() and not path.is_file():
            raise error_at(path, None, "is not a regular file: replace it with one")
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except OSError as error:
        raise error_at(path, None, f"cannot be read ({error.strerror}): check the path") from None
    except UnicodeDecodeError:
        raise error_at(path, None, "is not UTF-8 text: save it as UTF-8") from None
    if "\0" in text:
        raise error_at(path, None, "holds NUL bytes, as UTF-16 does: save it as UTF-8")
    if len(text) > limit:
        raise error_at(path, None, f"is over the limit of {limit // MEGABYTE} MB: shorten it")
    return text


def _pasted(text: str, line: int) -> str | None:
    """The fix for what copying from a web page leaves at or just above a broken line."""
    near = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    if "\N{NO-BREAK SPACE}" in near:
        return "replace the no-break spaces on or above this line with plain ones"
    if re.search("^```", near, re.MULTILINE):
        return "remove the ``` lines of the Markdown fence"
    return None


def toml_document(path: Path, text: str) -> Document:
    import tomllib

    try:
        return Document(path, tomllib.loads(text), lambda place: _toml_line(text, place))
    except (ValueError, RecursionError) as error:
        cause, _, where = str(error).partition(" (at ")
        line = int(found[0]) if (found := re.search(r"\d+", where)) else text.rstrip().count("\n") + 1
        fix = "give each key once" if cause.startswith("Cannot") else 'write key = "text", 12.5, true or ["a", "b"]'
        raise error_at(path, line, f"not valid TOML ({cause}): {_pasted(text, line) or fix}") from None


def _toml_line(text: str, place: Place) -> int:
    """The line whose table and key lead furthest along `place`. tomllib keeps no positions."""
    best, depth, table = 1, 0, list[str]()
    for number, line in enumerate(text.split("\n"), 1):
        header = line.lstrip().startswith("[")
        if not header and ("=" not in line or line.lstrip().startswith("#")):
            continue
        names = re.findall(r""""[^"]*"|'[^']*'|[\w-]+""", line.partition("]" if header else "=")[0])
        keys = ([] if header else table) + [name.strip("\"'") for name in names]
        table = keys if header else table
        shared = min(len(keys), len(place))
        if shared > depth and tuple(keys[:shared]) == place[:shared]:
            best, depth = number, shared
    return best


def yaml_document(path: Path, text: str) -> Document:
    from relevo.settings.yaml_tree import YamlError, line_of, parse

    try:
        return Document(path, parse(text), lambda place: line_of(text, place))
    except YamlError as error:
        fix = _pasted(text, error.line)
        raise error_at(path, error.line, f"not valid YAML: {fix}" if fix else str(error)) from None


def split_front_matter(path: Path, text: str) -> tuple[str, str]:
    """What lies between a file's first two `---` lines, with its line numbers kept, and the text after it."""
    before, *parts = re.split(r"^---[ \t]*$", text, maxsplit=2, flags=re.MULTILINE)
    if before.strip() or len(parts) < 2:
        raise error_at(path, 1, "has no front matter: start the file with its keys between two lines of ---")
    return before + parts[0], parts[1].strip()


def front_matter(path: Path, text: str) -> tuple[Document, str]:
    head, body = split_front_matter(path, text)
    return yaml_document(path, head), body
