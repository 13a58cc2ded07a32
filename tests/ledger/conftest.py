import pytest
from support.ledger import Ledger

from relevo.ledger import open_store


@pytest.fixture
async def ledger(tmp_path, database_url):
    store = await open_store(tmp_path / "home", database_url)
    yield Ledger(store)
    await store.close()


@pytest.fixture
async def other(ledger, tmp_path, database_url):
    """The same ledger, as a second process has it."""
    store = await open_store(tmp_path / "home", database_url)
    made = Ledger(store)
    store.clock = ledger.store.clock
    yield made
    await store.close()
