"""Merging the sources of settings, as far as the workspace is trusted."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec import Struct, defstruct, json, structs

from relevo.domain.errors import UsageError, needs_extra
from relevo.domain.options import OPTIONS, TYPES, Options
from relevo.domain.remotes import parse_url
from relevo.settings.consent import (
    ASK_TRUST,
    Record,
    digest,
    role_digest,
    role_files,
    subagent_digest,
    widening,
    workspace_folder,
)
from relevo.settings.documents import printable, read_text
from relevo.settings.layers import TABLES, Layer, from_file, from_overrides, from_variables, user_path
from relevo.settings.mcp_json import offered_servers
from relevo.settings.project_files import subagent_texts
from relevo.settings.values import Config, McpServer, Memory, Settings, SqlConnection

_Resumable = defstruct("Resumable", [(name, TYPES[name]) for name, option in OPTIONS.items() if option.resumes])


class _Files:
    """The user's settings file, the workspace's, and what of the workspace needs trust."""

    def __init__(self, workspace: Path | None, env: Mapping[str, str]) -> None:
        if workspace is not None and not workspace.is_dir():
            raise UsageError(printable(f"the workspace {workspace} is not a folder: name one that exists"))
        self.home, self.config_home = _homes(env)
        folder = workspace_folder(workspace, self.config_home)
        self.users = from_file(self.config_home, workspace or Path(), env)
        self.own = from_file(folder, workspace or Path(), env)
        self.widening = widening(self.own, self.users)
        self.roles = role_files(folder)

    def digests(self) -> set[str]:
        """A change to any of these lapses all trust. Other agents' files are each trusted by themselves."""
        roles = {role_digest(name, read_text(path)) for name, path in self.roles.items()}
        return roles | {digest(key, value) for key, value in self.widening.items()}


def load_settings(workspace: Path | None, env: Mapping[str, str], overrides: Mapping[str, object] = {}) -> Settings:
    """Overrides win over variables, those over the workspace's file, and that over the user's."""
    files = _Files(workspace, env)
    recorded = Record(files.home, workspace).read() if workspace else None
    trusted = recorded is not None and files.digests() <= recorded
    withheld = {} if trusted else files.widening
    allowed = {key: value for key, value in files.own.items() if key not in withheld}
    merged: Layer = {}
    for layer in (files.users, allowed, from_variables(env), from_overrides(overrides, env)):
        merged |= {key: merged.get(key, {}) | value if key in TABLES else value for key, value in layer.items()}
    why = "the workspace is not trusted" if recorded is None else "the workspace has changed since it was trusted"
    digests = recorded if recorded and trusted else frozenset[str]()
    notes = {key: f"{_name(key)} in .relevo/config.toml is ignored, as {why}: {ASK_TRUST}" for key in withheld}
    ignored = list(notes.values())
    servers, waiting = _project_servers(workspace, env, digests, merged.get("mcp", {}), ignored)
    merged["mcp"] = merged.get("mcp", {}) | servers
    merged["repo"], login = parse_url(merged["repo"]) if merged.get("repo") is not None else (None, None)
    return Settings(
        **_part(merged, Config),
        memory=Memory(**_part(merged, Memory)),
        options=Options(**_part(merged, Options)),
        home=files.home,
        config_home=files.config_home,
        login=login,
        trusted=trusted,
        trusted_digests=digests,
        ignored=tuple(ignored),
        ignored_memory=tuple(note for key, note in notes.items() if key in Memory.__struct_fields__),
        ignored_servers=(*withheld.get("mcp", ()), *waiting),
    )


def _project_servers(
    workspace: Path | None, env: Mapping[str, str], trusted: frozenset[str], configured: Layer, ignored: list[str]
) -> tuple[dict[str, McpServer], list[str]]:
    """The servers of `.mcp.json` that can be used, and the names of those that cannot yet."""
    offered = {name: each for name, each in offered_servers(workspace, env, ignored).items() if name not in configured}
    usable = {name: each.server for name, each in offered.items() if each.digest in trusted}
    if untrusted := [name for name in offered if name not in usable]:
        ignored.append(f"{', '.join(untrusted)} in .mcp.json: not started until trusted: {ASK_TRUST}")
    if usable and find_spec("mcp") is None:
        ignored.append(f"skipped .mcp.json: {needs_extra('An MCP server', 'mcp')}")
        return {}, list(offered)
    return usable, untrusted


def amended(options: Options, changes: Mapping[str, object], env: Mapping[str, str] = {}) -> Options:
    return structs.replace(options, **from_overrides(changes, env, _Resumable))


def trust(workspace: Path, env: Mapping[str, str]) -> list[str]:
    """Trust the workspace's settings and roles as they stand, and return a line for each thing that this allows."""
    files = _Files(workspace, env)
    subagents, servers = subagent_texts(workspace, []), offered_servers(workspace, env, [])
    others = {*map(subagent_digest, subagents.values()), *(each.digest for each in servers.values())}
    Record(files.home, workspace).write(files.digests() | others)
    entries: Layer = {f".mcp.json: {name}": each.server for name, each in servers.items()}
    for key, value in files.widening.items():
        entries |= {f"{key}.{name}": entry for name, entry in value.items()} if key in TABLES else {_name(key): value}
    lines = [f"{name} = {_described(name, value)}" for name, value in entries.items()]
    lines += [f"role {name}" for name in files.roles]
    lines += [f"subagent {os.path.relpath(path, workspace.resolve())}" for path in subagents]
    return list(map(printable, lines))


def distrust(workspace: Path, env: Mapping[str, str]) -> None:
    Record(_homes(env)[0], workspace).remove()


def _homes(env: Mapping[str, str]) -> tuple[Path, Path]:
    """The folders for data and for settings."""
    if given := env.get("RELEVO_HOME"):
        return (user_path(given, Path(), env),) * 2

    def folder(variable: str, usual: str) -> Path:
        if not (base := Path(env.get(variable, ""))).is_absolute():
            base = user_path("~/Library/Application Support" if sys.platform == "darwin" else usual, Path(), env)
        return base / "relevo"

    return folder("XDG_DATA_HOME", "~/.local/share"), folder("XDG_CONFIG_HOME", "~/.config")


def _part(merged: Layer, struct: type[Struct]) -> Layer:
    return {key: value for key, value in merged.items() if key in struct.__struct_fields__}


def _name(key: str) -> str:
    return f"memory.{key}" if key in Memory.__struct_fields__ else key


def _described(name: str, value: Any) -> str:
    """A setting for the user to judge, without its passwords."""
    if name == "token":
        return "(hidden)"
    if name == "notify":  # a webhook's path is its password
        text = json.encode([re.sub(r"(?i)^(https?://[^/\s]+)/.+", r"\1/…", target) for target in value]).decode()
    elif isinstance(value, McpServer):
        text = value.url or shlex.join([*(f"{key}=…" for key in value.env), value.command or "", *value.args])
    elif isinstance(value, SqlConnection):
        text = f"{value.url} ({'read and write' if value.write else 'read only'})"
    else:
        text = value if isinstance(value, str) else json.encode(value).decode()
    text = re.sub(r"(^\S*?://).*@|(://)\S*@", r"\1\2…@", text)
    text = re.sub(r"(://\S*?)\?\S*", r"\1?…", text)
    return re.sub(r"(?i)((?:password|token|secret|key|bearer)[= ])\S+", r"\1…", text)
