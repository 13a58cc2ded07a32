"""All SQL. Each public function is one transaction, run with `Store.write` or `Store.read`.

Locks go session, run, task. Whatever changes a run locks its row first (`LockedRun`), which orders its events.
"""

from pathlib import Path

from relevo.ledger.migrate import migrate
from relevo.ledger.sqlite import SqliteStore
from relevo.ledger.store import Store

__all__ = ["Store", "open_store"]


async def open_store(home: Path, database_url: str | None = None) -> Store:
    store: Store = await SqliteStore.open(home / "ledger.sqlite")
    try:
        await migrate(store)
    except BaseException:
        await store.close()
        raise
    return store
