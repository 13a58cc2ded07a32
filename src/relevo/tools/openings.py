"""The walls of the sandbox that one call asks to have opened."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from relevo.domain.errors import ToolError
from relevo.tools.context import ToolContext
from relevo.tools.tool import Need
from relevo.workspace import Workspace, files
from relevo.workspace.paths import home, real
from relevo.workspace.sandbox.policy import Access


class Opening(Struct, frozen=True):
    workspace: Workspace  # with those walls open
    need: Need | None = None  # none if they already were

    @staticmethod
    def of(
        context: ToolContext,
        *,
        network: bool = False,
        read: Sequence[str] = (),
        write: Sequence[str] = (),
        unsandboxed: bool = False,
    ) -> "Opening":
        workspace = context.require_workspace()
        if unsandboxed:
            return _unsandboxed(workspace, context)
        if write and workspace.read_only:
            raise ToolError("This task is read-only, so no path can be opened for writing. Write to $TMPDIR instead.")
        network = network and not workspace.allow_network
        reading, writing = _closed(workspace, read, Access.READ), _closed(workspace, write, Access.WRITE)
        if not (network or reading or writing):
            return Opening(workspace)
        packages = workspace.package_folders() if network else []
        wishes = {
            "use the network" + (f", and could change {_names(workspace, packages)}" if packages else ""): network,
            f"read {_names(workspace, reading)}": reading,
            f"write to {_names(workspace, writing)}": writing,
        }
        why = "it would " + " and ".join(wish for wish, wanted in wishes.items() if wanted)
        opens = ["network"] * network + [f"read {path}" for path in reading] + [f"write {path}" for path in writing]
        opened = replace(
            workspace,
            allow_network=workspace.allow_network or network,
            allow_read=(*workspace.allow_read, *reading),
            allow_write=(*workspace.allow_write, *packages, *writing),
        )
        return Opening(opened, Need(why, tuple(opens), by_setting=not (reading or writing)))


def _unsandboxed(workspace: Workspace, context: ToolContext) -> Opening:
    if context.role or workspace.checkout or workspace.read_only:
        raise ToolError("Only a root that writes in the user's own folder may leave the sandbox. Leave that out.")
    if workspace.no_sandbox:
        return Opening(workspace)
    passed = tuple(name for name in workspace.env if not name.startswith("RELEVO_"))  # a push needs the user's logins
    why = "it would run outside the sandbox, with all of your access and your secret variables"
    need = Need(why, ("unsandboxed",), once=True, by_setting=False)
    return Opening(replace(workspace, no_sandbox=True, pass_env=passed), need)


def _closed(workspace: Workspace, names: Sequence[str], wanted: Access) -> list[Path]:
    if workspace.no_sandbox and not workspace.read_only:
        return []
    paths = {_resolved(workspace, name) for name in names if not name.startswith(("$TMPDIR", "${TMPDIR}"))}
    return sorted(path for path in paths if workspace.access_to(path) < wanted)


def _resolved(workspace: Workspace, name: str) -> Path:
    """The person is shown where a link leads. One that a command could aim elsewhere meanwhile is refused."""
    first, _, rest = name.partition("/")
    given = home(workspace.env) / rest if first in ("~", "$HOME", "${HOME}") else workspace.root / name
    given = workspace.own_path(Path(os.path.normpath(given)))
    path = real(given)
    scratch = [workspace.lasting.temp] if workspace.lasting else []
    if path != given and any(map(given.is_relative_to, [workspace.root, *scratch])):
        raise ToolError(f"{name} is a link to {path}. Name that path instead.")
    return workspace.own_path(path)


def _names(workspace: Workspace, paths: Sequence[Path]) -> str:
    root = workspace.root
    return ", ".join(files.relative(root, path) if path.is_relative_to(root) else str(path) for path in paths)
