"""Starting a run in a process of its own, which outlives this one."""

import asyncio
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from relevo.api.client import Relevo
from relevo.api.run import Run
from relevo.domain.text import clean
from relevo.engine.caller import Caller
from relevo.engine.submit import submit
from relevo.ledger import overview

STARTING_SECONDS = 15


async def start_in_background(
    relevo: Relevo, text: str, *, workspace: str, session: str | None, key: str | None, options: Mapping[str, Any]
) -> Run:
    """Returns once that process has begun. It ends when the run does, or waits for a person."""
    root = Path(workspace)
    made = await submit(
        relevo.runtime, root, text, options, plan=None, caller=Caller(), session=session, key=key, detach=False
    )
    run = await relevo.get(made)
    if (await run.standing()).status == "queued":  # a key may have named one that has begun
        await asyncio.shield(_spawn(run.id, root, relevo.env))
        with suppress(TimeoutError):
            async with asyncio.timeout(STARTING_SECONDS):
                async for event in run.events():
                    if event.type == "claimed":
                        break
    return run


async def begun_with(relevo: Relevo, key: str, text: str, workspace: str) -> Run | None:
    """The run of this key and text. Its limits are not compared, since what is left for a new run has changed."""
    if (found := await relevo.runtime.store.read(overview.begun_with_key, clean(key))) is None:
        return None
    request = await (run := await relevo.get(found)).request()
    return run if (request.text, request.workspace) == (relevo.masked(clean(text)).strip(), workspace) else None


async def _spawn(run: str, root: Path, env: Mapping[str, str]) -> None:
    """The shell leaves it an orphan in a new session, so a client that ends all that it started does not find it."""
    resume = sys.executable, "-P", "-m", "relevo", "resume", run  # -P: no module is taken from the workspace
    shell = await asyncio.create_subprocess_exec(
        *("/bin/sh", "-c", '"$@" &', "sh", *resume),
        cwd=root,
        env=env,
        stdin=DEVNULL,
        stdout=DEVNULL,
        stderr=DEVNULL,
        start_new_session=True,
    )
    await shell.wait()
