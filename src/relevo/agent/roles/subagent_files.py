"""Claude Code's subagent files, in `.claude/agents`, as roles."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from relevo.domain.options import Effort
from relevo.domain.roles import EDITING, HARMLESS, READING, Role
from relevo.settings import Settings
from relevo.settings.consent import ASK_TRUST, subagent_digest
from relevo.settings.documents import error_at
from relevo.settings.mcp_json import server_name
from relevo.settings.project_files import loose_front_matter, noting, subagent_texts
from relevo.settings.tool_names import covers

_KEYS = ("name", "description", "tools", "disallowedTools", "model", "effort", "maxTurns", "permissionMode")
_OURS = {
    "read": "read_file",
    "notebookread": "read_file",
    "glob": "list_files",
    "ls": "list_files",
    "grep": "search",
    "write": "write_file",
    "edit": "edit_file",
    "multiedit": "edit_file",
    "bash": "shell",
    "webfetch": "fetch",
    "askuserquestion": "ask_human",
}
_EFFORTS: dict[str, Effort] = {"low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "high"}
_TOOL = re.compile(r"([\w*.:-]+)(?:\(([^)]*)\))?")  # as in `Read` or `Bash(git log:*)`


class Subagents(NamedTuple):
    roles: dict[str, Role]
    notices: list[str]


def load_subagents(workspace: Path | None, settings: Settings, others: Mapping[str, Role]) -> Subagents:
    """A trusted file replaces a built-in role of its name. Any other whose name is taken becomes `claude-NAME`."""
    roles: dict[str, Role] = {}
    notices: list[str] = []
    narrowed = 0
    for path, text in subagent_texts(workspace, notices).items():
        with noting(notices):
            role = written = _read(path, text, settings)
            if not (trusted := subagent_digest(text) in settings.trusted_digests):
                role = _untrusted(written)
            if (other := others.get(role.name)) and trusted and other.source == "built-in":
                role = replace(role, keywords=other.keywords)
            elif other:
                role = replace(role, name=f"claude-{role.name}")
            if first := roles.get(role.name) or (role.name != written.name and others.get(role.name)):
                raise error_at(path, None, f"has the same name as {first.source}: rename one")
            roles[role.name] = role
            narrowed += not trusted and _untrusted(written) != written
    if narrowed:
        files = "1 subagent in .claude/agents is" if narrowed == 1 else f"{narrowed:,} subagents in .claude/agents are"
        notices.append(f"{files} read-only and on the run's models, until trusted: {ASK_TRUST}")
    return Subagents(roles, notices)


def _untrusted(role: Role) -> Role:
    tools = tuple(tool for tool in role.tools if tool in HARMLESS)
    return replace(role, access="read", tools=tools, model=None, model_family=None, effort=None)


def _read(path: Path, text: str, settings: Settings) -> Role:
    given, prompt = loose_front_matter(path, text, _KEYS)
    name = re.sub(r"[^\w.-]+", "-", given.get("name") or path.stem).strip("-").lower()[:64]
    if not name:
        raise error_at(path, None, "cannot name a role: give it a name of letters, digits, - and _")
    if not prompt:
        raise error_at(path, None, "has no prompt: write it below the second ---")
    tools, commands = _tools(given, settings)
    model, turns = given.get("model", ""), given.get("maxTurns", "")
    family = re.search(r"haiku|sonnet|opus|fable|inherit", model.lower())
    is_ours = re.fullmatch(r"[\w-]+/\S{1,200}", model)
    return Role(
        name=name,
        description=given.get("description", ""),
        prompt=prompt,
        tools=tools,
        access="write" if set(tools) & set(EDITING) else "read",
        commands=commands,
        model=model if is_ours else None,
        model_family=family[0] if family and not is_ours else None,
        effort=_EFFORTS.get(given.get("effort", "").lower()),
        max_turns=int(turns) if re.fullmatch(r"[1-9][0-9]{0,8}", turns) else None,
        source=str(path),
    )


def _tools(given: Mapping[str, str], settings: Settings) -> tuple[tuple[str, ...], tuple[str, ...] | None]:
    """Our tools for those that it names, and the only commands that it may run. With none named, it has all."""
    named = _TOOL.findall(given.get("tools", "*"))
    tools = [_ours(name) for name, _ in named] + ["ask_human"]
    if "*" in (name for name, _ in named):
        servers = [f"{name}*" for name in settings.mcp]  # `NAME_*` would fail its tasks while that server is down
        tools += [*READING, *EDITING, "shell", "fetch", *servers]
    denied = [_ours(name) for name, _ in _TOOL.findall(given.get("disallowedTools", ""))]
    if given.get("permissionMode") == "plan":
        denied += EDITING
    # A pattern cannot leave out one tool, so a server with a tool that is denied goes whole.
    kept = [tool for tool in tools if tool and not any(covers(no, tool) or covers(tool, no) for no in denied if no)]
    rules = [rule for name, rule in named if name.lower() == "bash"]
    starts = (re.sub(r"[: ]?\*$", "", part).strip() for rule in rules for part in rule.split(","))
    commands = tuple(start for start in starts if start and not set(start) & set("'\"\\"))
    return tuple(dict.fromkeys(kept)), commands if rules and not {"", "*"} & set(rules) else None


def _ours(name: str) -> str | None:
    """None for a tool that we have nothing like, such as `TodoWrite`."""
    if name.startswith("mcp__"):
        server, _, tool = name.removeprefix("mcp__").partition("__")
        return f"{server_name(server)}_{tool or '*'}"
    return name if name in HARMLESS or name in EDITING else _OURS.get(name.lower())
