"""A workspace's rules, for a program that enforces them with a sandbox or permissions of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from relevo.workspace.environment import env_files
from relevo.workspace.paths import real
from relevo.workspace.sandbox.policy import Access
from relevo.workspace.workspace import Workspace


class Terms(Struct, frozen=True):
    rules: dict[Path, Access]  # the nearest enclosing path decides
    variables: dict[str, str]  # all that a command gets


@contextmanager
def terms(workspace: Workspace, temp: Path) -> Iterator[Terms]:
    """As for our own commands, but .env files are hidden: nothing masks what such a program sends to its model."""
    with workspace.terms(temp) as (policy, variables):
        folders = filter(None, (workspace.root, workspace.checkout))
        hidden = dict.fromkeys((real(path) for folder in folders for path in env_files(folder)), Access.NONE)
        yield Terms(dict.fromkeys(workspace.protected_paths, Access.READ) | policy.rules | hidden, variables)
