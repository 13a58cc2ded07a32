"""Building the Node workspace packages that a run has changed, since other packages' tests import their `dist`."""

import json
import os
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from relevo.changes.extensions import old_dists
from relevo.changes.target import Target, in_thread
from relevo.ledger import changes
from relevo.task.commands import approve_unconfined
from relevo.task.job import Job
from relevo.workspace import Workspace
from relevo.workspace.git.worktree import Worktree


async def refresh(job: Job, target: Target, workspace: Workspace, worktree: Worktree) -> Workspace:
    """What has landed counts too, as the checkout is not built. A build that fails is left for the checks to show."""
    if workspace.read_only or not worktree.copied.links:
        return workspace
    landed = [edit.path for change in await target.store.read(changes.made, target.run) for edit in change.edits]
    due = await in_thread(_due, worktree, [*worktree.differing, *landed])
    for package in due:
        command = f"cd {shlex.quote(os.path.relpath(worktree.top / package, workspace.root))} && npm run build"
        await approve_unconfined(job, command)
        await workspace.run(command, timeout=job.check_seconds)
    # Turborepo does not see an ignored file change, and would replay the old results of the packages that import it.
    return replace(workspace, env={"TURBO_FORCE": "true", **workspace.env}) if due else workspace


def _due(worktree: Worktree, changed: Iterable[bytes]) -> list[str]:
    """Each after those that it depends on."""
    folders, needs = {}, {}
    for package in sorted(old_dists(worktree, map(os.fsdecode, changed))):
        with suppress(OSError, ValueError, LookupError, TypeError):
            manifest = json.loads((worktree.top / package / "package.json").read_bytes())
            if manifest["scripts"]["build"]:
                needs[package] = [*manifest.get("dependencies", ()), *manifest.get("devDependencies", ())]
                folders[manifest.get("name")] = package
    graph = {package: [folders[name] for name in names if name in folders] for package, names in needs.items()}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError:
        return list(graph)
