"""Connections to PostgreSQL that are scarce, or silent."""

import asyncio
import time

import pytest
from support.night import Link
from support.provider import Answer
from support.site import eventually, named, task

from relevo.domain.errors import LedgerError
from relevo.ledger import open_store
from relevo.ledger.stores import postgres_pool

pytestmark = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for name, seconds in {"IDLE_SECONDS": 0.3, "SILENT_SECONDS": 0.5, "LOOK_SECONDS": 0.1}.items():
        monkeypatch.setattr(postgres_pool, name, seconds)


@pytest.fixture
def link(postgres):
    with Link(postgres.port) as made:
        yield made


def through(link, postgres, url):
    return url.replace(f":{postgres.port}/", f":{link.port}/")


def connections(postgres, url):
    return int(postgres.sql(f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{url.rpartition('/')[2]}'"))


def slowly(store, seconds):
    return store.read(lambda tx: tx.one("SELECT 1 FROM pg_sleep($1)", seconds))


async def test_an_idle_worker_keeps_two_connections(fleet, postgres, database_url):
    fleet.env["RELEVO_LEASE_SECONDS"] = "2"
    async with fleet.relevo() as relevo:
        await relevo.worker()
        busy = asyncio.gather(*(slowly(relevo.runtime.store, 1.0) for _ in range(4)))
        await eventually(lambda: connections(postgres, database_url) >= 5)
        await busy
        await eventually(lambda: connections(postgres, database_url) == 2)


async def test_one_connection_is_enough_for_a_run(fleet, provider, postgres, database_url):
    name = database_url.rpartition("/")[2]
    postgres.sql(f"CREATE ROLE only_{name} LOGIN CONNECTION LIMIT 1; ALTER DATABASE {name} OWNER TO only_{name}")
    fleet.env["RELEVO_DATABASE_URL"] = database_url.replace("relevo@", f"only_{name}@")
    provider.on("", "Done.")
    async with fleet.relevo() as relevo:
        await relevo.worker()
        result = await relevo.run(plan=[task(f"t{n}") for n in range(6)], detach=True)
    assert (result.status, len(provider.requests)) == ("complete", 6)


async def test_a_worker_that_cannot_work_gives_up_its_tasks(fleet, provider, postgres, database_url, monkeypatch):
    """Only its pool is starved: its heartbeat could still connect."""

    async def refused():
        raise postgres_pool.asyncpg.TooManyConnectionsError("too many clients")

    fleet.env["RELEVO_LEASE_SECONDS"] = "1.5"
    provider.on("", lambda _: Answer("Done.", delay=100 if len(provider.requests) == 1 else 0))
    async with fleet.relevo() as starved, fleet.relevo() as healthy:
        await starved.worker(slots=1)
        run = await healthy.start(plan=[task("job")], detach=True)
        await eventually(lambda: provider.requests)
        with monkeypatch.context() as patch:
            patch.setattr(starved.runtime.store._pool, "_take", refused)
            await healthy.worker()
            assert named(await asyncio.wait_for(run.result(), 20))["job"].status == "succeeded"


async def test_a_long_statement_is_not_taken_for_silence(ledger, caplog):
    began = time.monotonic()
    assert await slowly(ledger.store, 1.5) == (1,)
    assert time.monotonic() - began < 2.9 and not caplog.text


async def test_a_connection_that_goes_silent_is_replaced(tmp_path, postgres, database_url, link):
    store = await open_store(tmp_path, through(link, postgres, database_url))
    link.go_silent(for_new_ones_too=False)
    assert await asyncio.wait_for(slowly(store, 0.0), 10) == (1,)
    await store.close()


async def test_a_server_that_goes_silent_is_named(tmp_path, postgres, database_url, link, caplog):
    store = await open_store(tmp_path, through(link, postgres, database_url))
    store.patience = 0
    link.go_silent(for_new_ones_too=True)
    with pytest.raises(LedgerError, match="did not answer in time"):
        await asyncio.wait_for(slowly(store, 0.0), 10)
    assert "did not answer in time" in caplog.text
    await store.close()
