"""A workspace's rules, for a program that enforces them with a sandbox or permissions of its own."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from msgspec import Struct

from relevo.workspace.environment import _env_files
from relevo.workspace.sandbox.policy import Access, real
from relevo.workspace.toolchains import toolchain_variables
from relevo.workspace.workspace import Workspace


class Terms(Struct, frozen=True):
    rules: dict[Path, Access]  # the nearest enclosing path decides
    variables: dict[str, str]  # all that a command gets


@contextmanager
def terms(workspace: Workspace, temp: Path) -> Iterator[Terms]:
    """As for our own commands, but .env files are hidden: nothing masks what such a program sends to its model."""
    network, loan = workspace.allow_network, workspace._loan
    with loan.linked() if loan else nullcontext():
        variables = workspace._variables | (loan.variables(workspace.env, "", temp) if loan else {})
        variables |= toolchain_variables(workspace._variables, workspace._toolchains, temp, network)
        policy = workspace._policy(temp, network)
        protected = [] if workspace.read_only else workspace._protection.paths
        folders = [workspace.root, *([loan.checkout] if loan else [])]
        hidden = [real(path) for folder in folders for path in _env_files(folder, depth=2)]
        yield Terms(
            dict.fromkeys(protected, Access.READ) | policy.rules | dict.fromkeys(hidden, Access.NONE), variables
        )
