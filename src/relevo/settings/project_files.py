"""Finding and reading the files that a project keeps for other agents: subagents, skills and `.mcp.json`.

They are read as leniently as those agents read them. One that cannot be used is named, and stops nothing.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from relevo.domain.errors import UsageError
from relevo.settings.documents import child, error_at, read_text, split_front_matter

_KEY = re.compile(r"^([A-Za-z][\w-]*)[ \t]*:", re.MULTILINE)


def folders_up(workspace: Path | None) -> list[Path]:
    """The workspace, and then each folder above it up to its repository's top."""
    if workspace is None:
        return []
    folders = [start := workspace.resolve(), *start.parents]
    top = next((at for at, folder in enumerate(folders) if os.access(folder / ".git", os.F_OK)), 0)
    return folders[: top + 1]


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Pass over a file that cannot be used, with a line about it in `problems`."""
    try:
        yield
    except UsageError as error:
        problems.append(f"skipped {error}")


def below(folder: Path, *names: str) -> Path:
    """`folder / names`, in any letter case. A hidden name must be exact, which saves listing a large folder."""
    for name in names:
        folder = folder / name if name.startswith(".") else child(folder, name)
    return folder


def read_inside(path: Path, top: Path) -> str:
    if not os.path.realpath(path).startswith(os.path.join(top, "")):  # noqa: PTH118 (pathlib is slow for 500 skills)
        raise error_at(path, None, "links to a file outside the repository: copy it in")
    return read_text(path)


def subagent_texts(workspace: Path | None, problems: list[str]) -> dict[Path, str]:
    """The files of `.claude/agents`, the nearest folder's first."""
    texts, folders = {}, folders_up(workspace)
    for folder in folders:
        with noting(problems):
            for path in _markdown_under(below(folder, ".claude", "agents"), folders[-1]):
                with noting(problems):
                    texts[path] = read_inside(path, folders[-1])
    return texts


def _markdown_under(folder: Path, top: Path) -> Iterator[Path]:
    if folder.is_dir() and not Path(os.path.realpath(folder)).is_relative_to(top):
        raise error_at(folder, None, "links to a folder outside the repository: copy it in")
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            is_aside = name.startswith((".", "~", "#")) or name.lower() in ("readme.md", "claude.md", "agents.md")
            if name.lower().endswith((".md", ".markdown")) and not is_aside:
                yield Path(parent, name)


def loose_front_matter(path: Path, text: str, keys: Collection[str]) -> tuple[dict[str, str], str]:
    """Those of `keys` that the front matter has, each as one line of text, and the body. A list is joined by commas.

    Many such files are not YAML, as with `description: Use when: …`, so each key is read by itself.
    """
    head, body = split_front_matter(path, text)
    parts, found = _KEY.split(head.replace("\N{NO-BREAK SPACE}", " ")), {}
    wanted = {key.lower(): key for key in keys}
    for written, value in zip(parts[1::2], parts[2::2], strict=True):
        if key := wanted.get(written.lower()):
            if key in found:
                raise error_at(path, None, f"gives {key} twice: keep one")
            found[key] = " ".join(_value(value, is_prose=key == "description").split())
    return found, body


def _value(written: str, *, is_prose: bool) -> str:
    if written.lstrip().startswith(('"', "'", "[", "|", ">", "- ", "#")):
        from relevo.settings.yaml_tree import YamlError, parse

        with suppress(YamlError):
            data = parse(f"key: {written}")
            value = data["key"] if isinstance(data, dict) else data
            return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.sub(r"(?m)^#.*" if is_prose else r"(?m)(^|\s)#.*", "", written)
