"""Taking expired runs out of the index."""

from collections.abc import Collection
from pathlib import Path

from relevo.engine.runtime import Runtime
from relevo.memory.search import load


async def forget(runtime: Runtime, run_ids: Collection[str]) -> None:
    """Remove these runs' vectors from every workspace's embedded index, and from the server if one is set.

    Raises RelevoError if an index cannot be reached. What stays behind holds no text, and is never returned.
    """
    store = runtime.settings.memory.store
    places: list[str | Path] = [path.parent for path in (runtime.settings.home / "memory").glob("*/qdrant")]
    places += [] if store in ("off", "embedded") else [store]
    if run_ids and places:
        await load()
        from relevo.memory.index import Qdrant

        for place in places:
            await Qdrant(place, runtime.env).forget(list(run_ids))
