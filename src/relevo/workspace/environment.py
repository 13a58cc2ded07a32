"""The secrets around a workspace, and the variables that a command gets."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path

from relevo.domain.secrets import Secrets, is_secret
from relevo.settings.mcp_json import offered_servers
from relevo.workspace.files import load
from relevo.workspace.paths import real, repository

TEMPLATES = (".example", ".sample", ".template", ".dist")
WITHHELD = (
    "RELEVO_",
    "SSH_AUTH_SOCK",
    "GIT_ASKPASS",
    "SSH_ASKPASS",
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "OLDPWD",
)
# In git's settings: a URL with a password or token, a header, or a helper that spells out its answer.
GIT_CREDENTIAL = re.compile(r"(?i)://(?:[^/\s]*:[^/\s]*|[^/\s]{20,})@|extraheader|password=")
_GIT_SETTINGS = "GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_", "GIT_CONFIG_PARAMETERS"
NO_TERMINAL = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_EDITOR": "false", "NO_COLOR": "1"}


def is_env_file(name: str) -> bool:
    named = name.startswith((".env.", ".env-", ".env_")) or name.endswith((".env", ".envrc", ".flaskenv", ".dev.vars"))
    return named and not name.endswith(TEMPLATES)


def env_files(root: Path) -> list[str]:
    """The .env files in `root`, two levels below it, and above it in its repository."""
    top = repository(root)
    above = [path for folder in root.parents if folder.is_relative_to(top) for path in _env_files(folder, depth=0)]
    return [*_env_files(root, depth=2), *above]


def read_secrets(env: Mapping[str, str], root: Path | None) -> Secrets:
    """The secrets of the environment, of the .env files around `root`, and of its own settings file."""
    if root is None:
        return Secrets(env)
    return Secrets(
        env, {"PWD": str(root)}, *map(_read_env_file, env_files(root)), *_read_settings(root), *_read_servers(root, env)
    )


def _env_files(folder: str | Path, depth: int) -> list[str]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        found = [entry.path for entry in entries if is_env_file(entry.name) and entry.is_file()]
    except OSError:  # what we cannot read, no command can
        return []
    for entry in entries if depth else []:
        if entry.is_dir(follow_symlinks=False) and not entry.name.startswith((".", "node_modules")):
            found += _env_files(entry.path, depth - 1)
    return found


def _read_env_file(path: str) -> dict[str, str]:
    from dotenv.parser import parse_stream  # unlike dotenv_values, it logs nothing about lines that it cannot read

    try:
        text = load(real(path)).readable  # as read_file would show it
    except OSError:
        return {}
    return {line.key: line.value for line in parse_stream(StringIO(text, newline=None)) if line.key and line.value}


def _read_settings(root: Path) -> Iterator[dict[str, str]]:
    """Each table's texts, such as an MCP server's headers or a database's URL."""
    with suppress(OSError, ValueError, RecursionError):  # loading the settings reports a broken file
        if text := load(real(root / ".relevo/config.toml")).text:
            import tomllib

            tables = [tomllib.loads(text)]
            for table in tables:
                tables += [value for value in table.values() if isinstance(value, dict)]
                yield {key: value for key, value in table.items() if isinstance(value, str) and "${" not in value}


def _read_servers(root: Path, env: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """The variables and headers that `.mcp.json` spells out."""
    for server in (each.server for each in offered_servers(root, env, []).values()):
        yield {key: value for key, value in (server.env | server.headers).items() if "${" not in value}


def command_variables(env: Mapping[str, str], secrets: Secrets, passed: tuple[str, ...]) -> dict[str, str]:
    """`env` without its secrets, except those that the user passes on by name."""
    for_git = " ".join(value for name, value in env.items() if name.startswith(_GIT_SETTINGS))
    withheld = WITHHELD + (_GIT_SETTINGS if GIT_CREDENTIAL.search(for_git) else ())  # git needs all of them or none
    return NO_TERMINAL | {
        name: value
        for name, value in env.items()
        if name in passed or not (is_secret(name, value) or name.startswith(withheld) or secrets.mask(value) != value)
    }
