"""Taking expired runs out of the index."""

from collections.abc import Collection, Mapping
from pathlib import Path

from relevo.memory.search import load
from relevo.settings import Settings


async def forget(settings: Settings, env: Mapping[str, str], run_ids: Collection[str]) -> None:
    """Remove these runs' vectors from every workspace's embedded index, and from the server if one is set.

    Raises RelevoError if an index cannot be reached. What stays behind holds no text, and is never returned.
    """
    store = settings.memory.store
    places: list[str | Path] = [path.parent for path in (settings.home / "memory").glob("*/qdrant")]
    places += [] if store in ("off", "embedded") else [store]
    if run_ids and places:
        await load()
        from relevo.memory.index import Qdrant

        for place in places:
            await Qdrant(place, env).forget(list(run_ids))
