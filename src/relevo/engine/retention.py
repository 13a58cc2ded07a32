"""Clearing away what ended runs cannot use, and old runs whole: their rows, refs, files and place in memory."""

import logging
import time
from collections.abc import Iterable

from msgspec import Struct

from relevo.domain.errors import LedgerError, NotFoundError, RelevoError, UsageError
from relevo.engine.runtime import Runtime
from relevo.ledger import retention

TIDIED_AT_ONCE = 100
TIDYING_SECONDS = 1  # after which no other run is begun: a command may be waiting to exit
SESSIONS_AT_ONCE = 200  # so that other processes can write in between


class Collected(Struct, frozen=True):
    removed: list[str]
    kept: dict[str, str]  # the expired runs that must stay, each with the reason
    warning: str | None = None


async def keep_house(runtime: Runtime, workspaces: Iterable[str]) -> None:
    """Tidy the refs and worktrees of the runs that have ended there, newest first. The rest wait for the next time."""
    await _expire_mirrors(runtime)
    for workspace in workspaces:
        ends = time.monotonic() + TIDYING_SECONDS
        for run, ended in await runtime.store.write(retention.untidy, workspace, TIDIED_AT_ONCE):
            from relevo.changes.housekeeping import tidy_ended

            try:
                if await tidy_ended(runtime, run):
                    await runtime.store.write(retention.tidied, run, ended)
            except LedgerError:
                raise
            except (RelevoError, OSError) as error:
                logging.getLogger("relevo").debug("Run %s could not be tidied. %s", run, error)
            if time.monotonic() > ends:
                break


async def collect(runtime: Runtime, days: float, *, dry_run: bool) -> Collected:
    if not 0 <= days <= 36_500:
        raise UsageError(f"The retention period is {days:g} days. Give a number from 0 to 36,500.")
    store, kept, going = runtime.store, dict[str, str](), list[str]()
    cutoff, sessions = await store.read(retention.expired, days * 86_400)
    with_changes = await store.read(retention.with_changes) if sessions else set()
    for session, runs in sessions.items():
        held = await _clear(runtime, session, [run for run in runs if run in with_changes], cutoff, dry_run)
        kept |= held
        going += [] if held else [session]
    if dry_run:
        return Collected([run for session in going for run in sessions[session]], kept)
    removed: list[str] = []
    for first in range(0, len(going), SESSIONS_AT_ONCE):
        removed += await store.write(retention.remove, going[first : first + SESSIONS_AT_ONCE], cutoff)
    await store.tidy()
    await runtime.expire_pool()
    await _expire_mirrors(runtime)
    from relevo.memory.cleanup import forget

    try:
        await forget(runtime.settings, runtime.env, removed)
    except RelevoError as error:
        return Collected(removed, kept, f"Memory still holds their vectors, which are never returned. {error}")
    return Collected(removed, kept)


async def _expire_mirrors(runtime: Runtime) -> None:
    if (runtime.settings.home / "mirrors").exists():
        from relevo.changes.housekeeping import expire_mirrors

        await expire_mirrors(runtime)


async def _clear(runtime: Runtime, session: str, runs: list[str], cutoff: float, dry_run: bool) -> dict[str, str]:
    """Discard the files of one session's runs, or say which run must stay."""
    from relevo.changes import patches

    try:
        for run in runs:
            if await patches.has_unmerged_patch(runtime, run):
                return {run: "it holds a patch that was never merged"}
        if runs and not dry_run and await runtime.store.write(retention.condemn, session, cutoff):
            for run in runs:
                await patches.discard(runtime, run)
    except NotFoundError:  # another gc came first
        pass
    except LedgerError:
        raise
    except RelevoError as error:
        await runtime.store.write(retention.reprieve, session)
        return {run: str(error)}
    return {}
