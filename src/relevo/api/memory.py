"""Searching the results of earlier runs by meaning."""

from relevo.api.client import Relevo
from relevo.domain.errors import UsageError
from relevo.memory.search import MOST_HITS, Hit, Memory

__all__ = ["Hit", "rebuild", "recall"]


async def recall(relevo: Relevo, text: str, *, limit: int = 5) -> list[Hit]:
    """The workspace's answers and reports that are nearest to `text`, best first. New ones are indexed first."""
    if not text.strip():
        raise UsageError('There is nothing to search for. Give some text: relevo recall "why was the build slow?"')
    if not 0 < limit <= MOST_HITS:
        raise UsageError(f"The limit is {limit}. Give a number from 1 to {MOST_HITS}.")
    memory = await _up_to_date(relevo, afresh=False)
    return await memory.search(text, limit)


async def rebuild(relevo: Relevo) -> None:
    """Make the workspace's index again from the ledger."""
    await _up_to_date(relevo, afresh=True)


async def _up_to_date(relevo: Relevo, *, afresh: bool) -> Memory:
    workspace = str(relevo.workspace) if relevo.workspace else None
    memory = await Memory.open(relevo.runtime.store, relevo.settings, relevo.env, workspace)
    if afresh:
        await memory.clear()
    while await memory.catch_up():
        pass
    return memory
