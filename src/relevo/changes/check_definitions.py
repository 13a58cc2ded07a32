"""Noticing that a patch changes what its own check does, as by rewriting `make test` to `true`."""

import json
import posixpath
import re
from collections.abc import Iterable, Sequence

from relevo.domain.changes import Edit
from relevo.domain.results import Caveat
from relevo.domain.text import line
from relevo.workspace.git.repository import Repository

_NODE = r"package\.json|(?:vite|vitest|jest)\.(?:config|workspace)\.\w+"
# By program, the names of the files that say what it runs.
_DEFINED_BY = {
    "make": r"GNUmakefile|[mM]akefile(?:\.am|\.in)?|.*\.mk",
    "just": r"\.?[jJ]ustfile",
    "tox": r"tox\.(?:ini|toml)",
    "nox": r"noxfile\.py",
    "pytest": r"\.?pytest\.(?:ini|toml)|conftest\.py|tox\.ini|setup\.cfg|pyproject\.toml",
    "cargo": r"Cargo\.toml",
    **dict.fromkeys(("npm", "npx", "pnpm", "yarn", "bun", "jest", "vitest"), _NODE),
}
# Files that also list dependencies, and their sections that concern tests.
_SECTIONS = {
    "pyproject.toml": rb"(?ms)^\[tool\.pytest.*?(?=^\[|\Z)",
    "setup.cfg": rb"(?ms)^\[tool:pytest.*?(?=^\[|\Z)",
    "Cargo.toml": rb"(?ms)^\[\[test.*?(?=^\[|\Z)|^(?:test|doctest|autotests|harness|default-members) *=.*?$",
}
_SCRIPT = r"(?:^|[;&|(]\s*|\b(?:sh|bash|zsh|python[\d.]*|node|ruby|perl)\s+(?:-\w+\s+)*)['\"]?([\w./-]+)"


def changed_definitions(repo: Repository, commands: Iterable[str], edits: Sequence[Edit]) -> list[Caveat]:
    caveats = []
    for command in dict.fromkeys(commands):
        programs = {posixpath.basename(word) for word in re.findall(r"[\w./-]+", command)}
        names = re.compile("|".join(_DEFINED_BY[program] for program in programs & _DEFINED_BY.keys()))
        scripts = set(map(posixpath.normpath, re.findall(_SCRIPT, command)))
        for edit in edits:
            file = posixpath.basename(name := repo.name(edit.path))
            if name in scripts or (names.fullmatch(file) and _concerns_tests(repo, file, edit)):
                caveats.append(Caveat("changed-check", f"the patch changes {name}, which defines `{line(command)}`"))
    return caveats


def _concerns_tests(repo: Repository, file: str, edit: Edit) -> bool:
    contents = repo.contents((edit.before, edit.after))
    return _about_tests(file, contents[edit.before]) != _about_tests(file, contents[edit.after])


def _about_tests(file: str, content: bytes) -> object:
    if file in _SECTIONS:
        return [section.strip() for section in re.findall(_SECTIONS[file], content)]
    if file != "package.json":
        return content
    try:
        package = json.loads(content)
        return package.get("scripts"), package.get("jest")
    except (ValueError, AttributeError):
        return content
