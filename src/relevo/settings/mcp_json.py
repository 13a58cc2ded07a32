"""The MCP servers of a project's `.mcp.json`."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from relevo.settings.consent import digest
from relevo.settings.documents import error_at
from relevo.settings.project_files import folders_up, noting, read_inside
from relevo.settings.shapes import Fault, build
from relevo.settings.values import McpServer

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?}")


class Offered(NamedTuple):
    server: McpServer
    digest: str  # of its entry as it is written


def offered_servers(workspace: Path | None, env: Mapping[str, str], problems: list[str]) -> dict[str, Offered]:
    """By name. Of two with one name, the nearest to the workspace counts."""
    found: dict[str, Offered] = {}
    folders = folders_up(workspace)
    for folder in folders:
        with noting(problems):
            if not os.path.lexists(path := folder / ".mcp.json"):
                continue
            for name, entry in _entries(path, read_inside(path, folders[-1])).items():
                with noting(problems):
                    offered = Offered(_server(path, name, entry, env), digest(f".mcp.json/{name}", json.dumps(entry)))
                    found.setdefault(server_name(name), offered)
    return found


def server_name(written: str) -> str:
    """A server's name as the start of its tools' names."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", written) or "_"


def _entries(path: Path, text: str) -> dict[str, Any]:
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        fix = "use plain double quotes, and no comments or trailing commas"
        raise error_at(path, error.lineno, f"not valid JSON ({error.msg}): {fix}") from None
    except (ValueError, RecursionError):
        raise error_at(path, None, "holds a value that is too long or too deeply nested: simplify it") from None
    if not isinstance(data, dict) or not isinstance(servers := data.get("mcpServers"), dict):
        raise error_at(path, None, 'has no servers: write them as {"mcpServers": {"NAME": {"command": …}}}')
    return {name: entry for name, entry in servers.items() if not (isinstance(entry, dict) and entry.get("disabled"))}


def _server(path: Path, name: str, entry: object, env: Mapping[str, str]) -> McpServer:
    try:
        if not isinstance(entry, dict):
            raise Fault((), "must be an object with a command or a url")
        if entry.get("type") not in (None, "stdio", "http", "streamable-http"):
            raise Fault(("type",), "is not supported: use a server that speaks stdio or http")
        keys = ("command", "args", "env") if entry.get("command") else ("url", "headers")
        given = {key: _filled(entry[key], key, env) for key in keys if entry.get(key) is not None}
        server: McpServer = build(given, McpServer)
    except Fault as fault:
        raise error_at(path, None, " ".join(filter(None, [f"server {name}", fault.field, fault.problem]))) from None
    return server


def _filled(value: object, key: str, env: Mapping[str, str]) -> object:
    """`value` with defaults for unset variables. A server's start fills the rest, but for its command and url."""

    def fill(found: re.Match[str]) -> str:
        name, default = found.groups()
        if default is not None and not env.get(name):
            return default
        if key not in ("command", "url"):
            return f"${{{name}}}"
        if name not in env:
            raise Fault((key,), f"needs the variable {name}: set it")
        return env[name]

    def text(each: object) -> object:
        if isinstance(each, str):
            return _VARIABLE.sub(fill, each)
        return json.dumps(each) if isinstance(each, int | float) else each

    if isinstance(value, dict):
        return {name: text(each) for name, each in value.items()}
    return list(map(text, value)) if isinstance(value, list) else text(value)
