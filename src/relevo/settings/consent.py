"""What a workspace may set by itself, and the record of what the user has trusted it with."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import json, structs

from relevo.domain.options import DEFAULT_COST, DEFAULT_TOKENS, OPTIONS, Options
from relevo.settings.documents import child, error_at, files_in, read_text
from relevo.settings.values import Config, Memory

ASK_TRUST = "run `relevo trust`"

_DEFAULTS = {
    **structs.asdict(Options(max_cost=DEFAULT_COST, max_tokens=DEFAULT_TOKENS)),
    **structs.asdict(Config()),
    **structs.asdict(Memory()),
}


def widening(workspace: Mapping[str, Any], home: Mapping[str, Any]) -> dict[str, Any]:
    """The workspace's settings that need trust: all but those known to narrow what the user's own allow."""
    users = _DEFAULTS | dict(home)

    def narrows(key: str, value: Any) -> bool:
        kind = OPTIONS[key].kind if key in OPTIONS else None
        if kind == "limit":
            return users[key] is None or value <= users[key]
        if kind == "grant" or key == "allow":
            return not value or value == users[key]
        return value == users[key] or (kind == "restriction" and value is True)

    return {key: value for key, value in workspace.items() if not narrows(key, value)}


def workspace_folder(workspace: Path | None, config_home: Path) -> Path | None:
    """The workspace's `.relevo`, unless that is the user's own folder."""
    if workspace is None or not (folder := workspace / ".relevo").is_dir():
        return None
    return None if folder.resolve() == config_home.resolve() else folder


def role_files(folder: Path | None) -> dict[str, Path]:
    return files_in(child(folder, "roles"), ".md", ".markdown") if folder else {}


def digest(name: str, value: object) -> str:
    return hashlib.sha256(json.encode([ascii(name), value], order="sorted")).hexdigest()


def role_digest(name: str, text: str) -> str:
    return digest(f"roles/{name}", text)


def subagent_digest(text: str) -> str:
    return digest(".claude/agents", text)


class Record:
    """One file for each trusted workspace, with a digest of each thing that it was trusted with."""

    def __init__(self, home: Path, workspace: Path) -> None:
        self._path = home / "trust" / hashlib.sha256(os.fsencode(workspace.resolve())).hexdigest()

    def read(self) -> frozenset[str] | None:
        return frozenset(read_text(self._path).split()) if os.path.lexists(self._path) else None

    def write(self, digests: Iterable[str]) -> None:
        try:
            self._path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            self._path.write_text("\n".join(sorted(digests)))  # a torn record only trusts less
        except OSError as error:
            raise error_at(self._path, None, f"cannot be written ({error.strerror}): check RELEVO_HOME") from None

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
