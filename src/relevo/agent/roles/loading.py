"""Reading role files, and holding back those of a workspace that could widen a run."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import DecodeError, Struct, json, structs

from relevo.agent.roles.subagent_files import load_subagents
from relevo.domain.options import Count, Effort, Positive
from relevo.domain.roles import EDITING, HARMLESS, READING, Role
from relevo.settings import Settings
from relevo.settings.consent import ASK_TRUST, role_digest, role_files, workspace_folder
from relevo.settings.documents import Document, error_at, files_in, front_matter, printable, read_text
from relevo.settings.shapes import Fault, build
from relevo.settings.tool_names import check_tools, listed
from relevo.settings.values import Text


class _FrontMatter(Struct, frozen=True, kw_only=True):
    name: str | None = None
    description: str = ""
    keywords: tuple[Text, ...] = ()
    tools: tuple[Text, ...] | None = None
    access: Literal["read", "write"] = "read"
    commands: tuple[Text, ...] | None = None
    model: Text | None = None
    effort: Effort | None = None
    agent: Literal["relevo", "claude-code", "codex"] | None = None
    max_tokens: Count | None = None
    max_turns: Positive | None = None


class _Found(NamedTuple):
    role: Role
    document: Document
    withheld: str | None = None  # why it needs trust


def load_roles(workspace: Path | None, settings: Settings, tools: Collection[str]) -> Mapping[str, Role]:
    """The built-in roles, replaced or joined by the user's, the workspace's, and then its subagent files."""
    roles = dict(_built_in(settings.home))
    for role, document, withheld in _custom(workspace, settings):
        if "tools" in document.data:
            with document.checking():
                check_tools(role.tools, tools, settings, ("tools",))
        if not withheld:
            roles[role.name] = role
    return roles | load_subagents(workspace, settings, roles).roles


def ignored_roles(workspace: Path | None, settings: Settings) -> list[str]:
    found = list(_custom(workspace, settings))
    roles = _built_in(settings.home) | {role.name: role for role, _, withheld in found if not withheld}
    own = [
        printable(f"the role {role.name} in .relevo/roles is ignored, as it {withheld}: {ASK_TRUST}")
        for role, _, withheld in found
        if withheld
    ]
    return own + load_subagents(workspace, settings, roles).notices


@cache
def _built_in(home: Path) -> dict[str, Role]:
    """Reading them takes YAML, which is a tenth of start-up, so they are kept as JSON until a file here changes."""
    files, kept = files_in(Path(__file__).parent, ".md"), home / "roles.json"
    edition = " ".join(f"{each.stat().st_mtime_ns} {each}" for each in (Path(__file__), *files.values()))
    with suppress(OSError, DecodeError, KeyError):
        return json.decode(kept.read_bytes(), type=dict[str, dict[str, Role]])[edition]
    roles = {name: _read(name, path, read_text(path), "built-in").role for name, path in files.items()}
    with suppress(OSError):
        kept.write_bytes(json.encode({edition: roles}))
    return roles


def _custom(workspace: Path | None, settings: Settings) -> Iterator[_Found]:
    users = role_files(settings.config_home)
    for name, path in users.items():
        yield _read(name, path, read_text(path), str(path))
    for name, path in role_files(workspace_folder(workspace, settings.config_home)).items():
        text = read_text(path)
        found = _read(name, path, text, str(path))
        if role_digest(name, text) in settings.trusted_digests:
            yield found
        elif name in users or name in _built_in(settings.home):
            yield found._replace(withheld="replaces another role")
        elif workspace and not path.resolve().is_relative_to(workspace.resolve()):
            yield found._replace(withheld="links to a file outside the workspace")
        else:
            yield found._replace(withheld=_widening(found.role, settings))


def _widening(role: Role, settings: Settings) -> str | None:
    if role.access == "write":
        return "writes"
    if role.model or role.model_family or role.agent:
        return "chooses a model or an agent"
    if role.effort:
        return "sets effort"
    if beyond := [tool for tool in role.tools if tool not in HARMLESS]:
        return f"grants {beyond[0]}"
    return "raises max_turns" if role.max_turns and role.max_turns > settings.options.max_turns else None


def _read(name: str, path: Path, text: str, source: str) -> _Found:
    if not re.fullmatch(r"[\w.-]{1,64}", name):
        raise error_at(path, None, "cannot name a role: rename it, with up to 64 letters, digits, - and _")
    document, prompt = front_matter(path, text)
    if not prompt:
        raise error_at(path, None, "has no prompt: write it below the second ---")
    with document.checking():
        given: _FrontMatter = build(document.data, _FrontMatter)
        tools = _usual_tools(given) if given.tools is None else listed(given.tools)
        _check(name, given, tools)
    tidied = {"name": name, "description": " ".join(given.description.split()), "keywords": listed(given.keywords)}
    fields: dict[str, Any] = structs.asdict(given) | tidied | {"tools": tools}
    if (given.model or "").lower() == "inherit":
        fields |= {"model": None, "model_family": "inherit"}
    return _Found(Role(**fields, prompt=prompt, source=source), document)


def _usual_tools(given: _FrontMatter) -> tuple[str, ...]:
    if given.access == "write":
        return (*READING, *EDITING, "shell")
    return (*READING, "shell") if given.commands else READING


def _check(name: str, given: _FrontMatter, tools: tuple[str, ...]) -> None:
    if given.name is not None and given.name.lower() != name:
        raise Fault(("name",), f"differs from the file's name, {name}: remove it, or rename the file")
    if "delegate" in tools:
        raise Fault(("tools",), "has delegate, which only the root agent may use: remove it")
    if given.access == "read" and (editing := [tool for tool in tools if tool in EDITING]):
        raise Fault(("tools",), f"has {editing[0]}, but the role only reads: add `access: write`, or remove the tool")
    for at, command in enumerate(given.commands or ()):
        try:
            shlex.split(command)
        except ValueError:
            raise Fault(("commands", at), "has a quote that is not closed: close it") from None
        if ", " in command:
            raise Fault(("commands", at), "looks like several commands: write them as [first, second]")
