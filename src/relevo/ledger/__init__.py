"""All SQL. A public function that takes a `Tx` is one transaction, run with `Store.write` or `Store.read`.

Locks go session, run, task. Whatever changes a run locks its row first (`LockedRun`), which orders its events.
"""

from importlib.util import find_spec
from pathlib import Path

from relevo.domain.errors import needs_extra
from relevo.ledger.store import Store
from relevo.ledger.stores.migrate import migrate
from relevo.ledger.stores.sqlite import SqliteStore

__all__ = ["Store", "open_store"]

FILE = "ledger.sqlite"


async def open_store(home: Path, database_url: str | None = None) -> Store:
    store = await _postgres(database_url) if database_url else await SqliteStore.open(home / FILE)
    try:
        await migrate(store, home, None if database_url else home / FILE)
    except BaseException:
        await store.close()
        raise
    return store


async def _postgres(url: str) -> Store:
    if not (find_spec("asyncpg") and find_spec("pgqueuer")):
        raise needs_extra("RELEVO_DATABASE_URL", "postgres")
    from relevo.ledger.stores.postgres import PostgresStore

    return await PostgresStore.open(url)
