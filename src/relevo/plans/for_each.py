"""A plan's `for_each`: the paths that a glob matches, and putting one into a command as text."""

import os
import re
import shlex
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from relevo.domain.text import clean
from relevo.workspace.git.program import Git, GitError
from relevo.workspace.globs import compile_glob

ITEM = "{item}"

_PLAIN = re.compile(r"[\w./][\w@%+=:,./-]*")
_SHELL_TOKEN = re.compile(r"\$?\{item\}|\$\(|<<+|.", re.DOTALL)
_RUNS_CODE = re.compile(r"(\b((ba|z|da)?sh|python[\d.]*|node|perl|ruby)(\s+-\S+)*\s+-\w*[ce]|\beval)\s+$")
_REFERENCE = {"'": "'\"${relevo_item}\"'", '"': "${relevo_item}"}


class Matcher:
    """Matches globs as a shell does, among the files and folders that git does not ignore."""

    def __init__(self, workspace: Path | None, env: Mapping[str, str]) -> None:
        self._workspace, self._env = workspace, env

    def matches(self, pattern: str) -> list[str]:
        if self._workspace is None:
            raise ValueError("needs a workspace: give one")
        parts = [part for part in pattern.split("/") if part not in ("", ".")]
        if pattern.startswith(("/", "~/")) or ".." in parts:
            raise ValueError(f"{pattern!r} leaves the workspace: write it relative to the workspace")
        parts = [part if part == "**" else re.sub(r"\*+", "*", part) for part in parts]
        glob = compile_glob("/".join(parts), dots=False, braces=False)
        keep = os.path.isdir if pattern.endswith("/") else os.path.lexists  # git also lists deleted files
        found = sorted(path for path in self._paths if glob.fullmatch(path) and keep(self._workspace / path))
        if not found:
            advice = "check the pattern; ** crosses folders, and what git ignores is left out"
            raise ValueError(f"{pattern!r} matches nothing in {self._workspace}: {advice}")
        if odd := [path for path in found if clean(path) != path]:
            raise ValueError(f"matches {odd[0]!r}, whose name is not UTF-8: rename it")
        return found

    @cached_property
    def _paths(self) -> set[str]:
        assert self._workspace
        git = Git.inside(self._workspace, self._env)
        words = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        try:
            if not (listed := git.attempt(*words).stdout):  # there is no repository, or it ignores this folder
                with git.without_repository(self._workspace.absolute()) as plain:
                    listed = plain(*words)
        except GitError as error:
            raise ValueError(f"cannot list the files: {error}") from None
        paths: set[str] = set()
        for path in os.fsdecode(listed).split("\0"):
            path = path.rstrip("/")
            while path and path not in paths:
                paths.add(path)
                path = path.rpartition("/")[0]
        return paths


def in_command(command: str, item: str, *, is_path: bool = True) -> str:
    """`command` with `item` for each {item}. An unusual name goes in a variable, whose value no shell parses."""
    if _PLAIN.fullmatch(item):
        return re.sub(r"(?<!\$)\{item\}", item, command)
    done = ""
    opened = [""]  # the quotes, brackets and comment around this point, innermost last
    code_depth = 0  # where a quote that holds a program was opened
    here_document = escaped = False
    for token in _SHELL_TOKEN.findall(command):
        if token == ITEM:
            if here_document or code_depth:
                raise ValueError(f"would put the name {item!r} inside a script: pass {ITEM} to it as an argument")
            option_like = is_path and item.startswith("-") and done.rstrip("'\"")[-1:].isspace()
            done += "./" * option_like + _REFERENCE.get(opened[-1], '"${relevo_item}"')
            escaped = False
            continue
        if not escaped:
            here_document |= token == "<<" and opened[-1] not in ("'", '"', "#")
            _follow(opened, token, done)
            if len(opened) < code_depth:
                code_depth = 0
            elif token in _REFERENCE and token == opened[-1] and not code_depth and _RUNS_CODE.search(done[-200:]):
                code_depth = len(opened)
        escaped = token == "\\" and not escaped and opened[-1] not in ("'", "#")
        done += token
    return command if done == command else f"relevo_item={shlex.quote(item)}; {done}"


def _follow(opened: list[str], token: str, before: str) -> None:
    inside = opened[-1]
    if token == {"$(": ")", "(": ")", "#": "\n"}.get(inside, inside):
        opened.pop()
    elif inside not in ("'", "#"):
        comment = token == "#" and not before[-1:].strip()
        if token in ("$(", "`") or (inside != '"' and (token in ("'", '"', "(") or comment)):
            opened.append(token)
