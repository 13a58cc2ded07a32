"""A project's AGENTS.md and CLAUDE.md, with the files that they import by `@path`."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from relevo.domain.errors import UsageError
from relevo.domain.text import clean, start
from relevo.settings.documents import error_at
from relevo.settings.project_files import below, folders_up, noting
from relevo.workspace.environment import is_env_file
from relevo.workspace.files import load
from relevo.workspace.git.program import Git, GitError, terminated
from relevo.workspace.paths import home, real, repository
from relevo.workspace.sandbox.policy import CREDENTIALS

INSTRUCTIONS = "artifact:instructions"  # where `read_file` finds all of them
MOST_BYTES = 32_000  # every agent pays for it in every call
MOST_HOPS = 5
MOST_FILES = 200

_NAMES = (("AGENTS.md",), ("CLAUDE.md",), (".claude", "CLAUDE.md"))
_CODE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`", re.MULTILINE | re.DOTALL)
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s#])+)")


def read_instructions(root: Path | None, env: Mapping[str, str], problems: list[str]) -> str:
    """Those of the workspace and of each folder above it in its repository. The nearest come first."""
    if not (folders := folders_up(root)):
        return ""
    texts = _Reader(folders[-1], env, problems).read(folders)
    if len(texts) == 1 and next(iter(texts)).parent == folders[0]:
        return next(iter(texts.values()))
    return _joined(texts, folders[0])


def folder_instructions(root: Path, folder: Path, env: Mapping[str, str], problems: list[str]) -> str:
    """Those of one folder in the workspace. What git ignores, such as a dependency, gives none."""
    texts = _Reader(folders_up(root)[-1], env, problems).read([folder], ignored_too=False)
    return _joined(texts, root)


def folders_with_instructions(root: Path, env: Mapping[str, str]) -> list[Path]:
    """Those below the workspace, outermost first. Only git's index is read, since a walk is slow in a large project."""
    if not os.access(repository(root) / ".git", os.F_OK):
        return []
    try:
        names = Git.inside(root, env).records("ls-files", "-z", "--", ":(icase)*/AGENTS.md", ":(icase)*/CLAUDE.md")
    except GitError:
        return []
    parents = (Path(clean(os.fsdecode(name))).parent for name in names)
    folders = {parent.parent if parent.name == ".claude" else parent for parent in parents}
    return sorted(folders - {Path()}, key=lambda folder: (len(folder.parts), folder))


def within_limit(instructions: str, address: str) -> str:
    shown = start(instructions, MOST_BYTES)
    return shown if shown == instructions else f"{shown}\n[It goes on. Read the rest with read_file: {address}]"


def read_shareable(file: Path, top: Path, env: Mapping[str, str]) -> str:
    """The text of a file of the repository. Empty if it cannot be read, or may hold credentials."""
    with suppress(UsageError):
        return _text(file, top, env)
    return ""


class _Reader:
    def __init__(self, top: Path, env: Mapping[str, str], problems: list[str]) -> None:
        self._top, self._env, self._problems = top, env, problems
        self._texts: dict[Path, str] = {}  # by real path, as are the imports
        self._imports: dict[Path, list[Path]] = {}

    def read(self, folders: Sequence[Path], *, ignored_too: bool = True) -> dict[Path, str]:
        """Each file, followed by its imports. Git is asked once, and only if a file is reached through another."""
        own: list[Path] = []
        for folder in folders:
            for names in _NAMES:
                with noting(self._problems):
                    if os.path.isfile(path := below(folder, *names)):  # noqa: PTH113 (it raises nothing)
                        self._texts[real(path)] = _text(path, self._top, self._env)
                        own.append(path)
        self._follow_imports()
        ignored = self._ignored(self._texts.keys() - set(own if ignored_too else ()))
        shown: dict[Path, str] = {}
        waiting, seen = [real(path) for path in reversed(own)], set()
        while waiting:
            if (file := waiting.pop()) in seen or file not in self._texts:
                continue
            seen.add(file)
            if file not in ignored:
                waiting += reversed(self._imports.get(file, ()))
                if (text := self._texts[file]) and text not in shown.values():
                    shown[file] = text
            elif ignored_too or file not in own:
                self._problems.append(f"skipped {error_at(file, None, 'is ignored by git, so it is not imported')}")
        return shown

    def _follow_imports(self) -> None:
        newest = list(self._texts)
        for _ in range(MOST_HOPS):
            self._imports |= {file: list(self._imported(file)) for file in newest}
            found = dict.fromkeys(each for file in newest for each in self._imports[file] if each not in self._texts)
            for file in found:
                with noting(self._problems):
                    if len(self._texts) >= MOST_FILES:
                        raise error_at(file, None, f"is past the limit of {MOST_FILES} imports: import fewer")
                    self._texts[file] = _text(file, self._top, self._env)
            newest = [file for file in found if file in self._texts]

    def _imported(self, file: Path) -> Iterator[Path]:
        """A word such as `@types/node` or `@ann` names no file, and is no mistake."""
        for word in dict.fromkeys(_IMPORT.findall(_CODE.sub("", self._texts[file]))):
            name = word.replace("\\ ", " ").rstrip(".,;:!?)*")
            path = home(self._env) / name[2:] if name.startswith("~/") else file.parent / name
            if os.path.isfile(path):  # noqa: PTH113
                yield real(path)
            elif name.lower().endswith(".md"):
                self._problems.append(f"skipped {error_at(path, None, f'does not exist: correct @{name} in {file}')}")

    def _ignored(self, files: Collection[Path]) -> set[Path]:
        """All of them, if git cannot tell."""
        if not files:
            return set()
        git, names = Git.inside(self._top, self._env), terminated(map(os.fsencode, files))
        with (
            suppress(GitError),
            nullcontext(git) if (self._top / ".git").exists() else git.without_repository(self._top) as asked,
        ):
            done = asked.attempt("check-ignore", "--no-index", "-z", "--stdin", stdin=names)
            if done.returncode in (0, 1):
                return {Path(os.fsdecode(name)) for name in done.stdout.split(b"\0") if name}
        return set(files)


def _text(path: Path, top: Path, env: Mapping[str, str]) -> str:
    file = real(path)
    if not file.is_relative_to(top):
        raise error_at(path, None, "leads outside the repository: copy the file in")
    is_private = any(file.is_relative_to(home(env) / name) for name in CREDENTIALS)
    if is_private or is_env_file(file.name.lower()) or ".git" in map(str.lower, file.relative_to(top).parts):
        raise error_at(path, None, "may hold credentials, so it is not read as instructions")
    try:
        text = load(file).readable
    except OSError as error:
        raise error_at(path, None, f"cannot be read: {error.strerror}") from None
    if "\0" in text:
        raise error_at(path, None, "is not text: save it as UTF-8")
    return text.replace("\r\n", "\n").strip()


def _joined(texts: Mapping[Path, str], root: Path) -> str:
    return "\n\n".join(f"From {clean(os.path.relpath(file, root))}:\n\n{text}" for file, text in texts.items())
