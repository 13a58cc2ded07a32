"""Migrating, tried with a format that comes after today's."""

import asyncio
import fcntl
import resource
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from relevo.domain.errors import LedgerError, UsageError
from relevo.domain.results import WorkerInfo
from relevo.ledger import open_store, workers
from relevo.ledger.stores import migrate, postgres_connection

TODAY = len(migrate.MIGRATIONS)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


class Release:
    """The next one, beside a process of today's that has the ledger open."""

    def __init__(self, home, database_url, old):
        self.home, self.old, self.steps, self._url = home, old, 0, database_url
        self.copy = home / f"ledger-format-{TODAY}.sqlite"
        self.meanwhile = lambda tx: asyncio.sleep(0)

    async def upgrade(self, tx):
        self.steps += 1
        await tx.execute("INSERT INTO later VALUES (1)")
        await self.meanwhile(tx)

    async def open(self):
        await (await open_store(self.home, self._url)).close()

    async def has_migrated(self):
        return await self.old.read(lambda tx: tx.has_table("later"))

    def lock_file(self, worker):
        (self.home / "workers").mkdir(parents=True, exist_ok=True)
        return (self.home / "workers" / worker).open("w")


@pytest.fixture
async def release(tmp_path, database_url, monkeypatch):
    made = Release(tmp_path / "home", database_url, await open_store(tmp_path / "home", database_url))
    (sql := tmp_path / "later.sql").write_text("CREATE TABLE later (n INTEGER);")
    (tmp_path / f"format{TODAY + 1}.py").touch()
    monkeypatch.setattr(migrate, "MIGRATIONS", [*migrate.MIGRATIONS, sql])
    name = f"relevo.ledger.stores.migrations.format{TODAY + 1}"
    monkeypatch.setitem(sys.modules, name, SimpleNamespace(upgrade=made.upgrade))
    yield made
    await made.old.close()


def worker(name, lease_seconds):
    return WorkerInfo(name, ("default",), 1, lease_seconds)


async def test_only_live_workers_hold_a_migration_up_and_they_are_named(release):
    leases = {"elsewhere-1": 600, "gone-elsewhere-2": -1, "frozen-here-3": -1, "killed-here-4": 600}
    for name, seconds in leases.items():
        await release.old.write(workers.beat, worker(name, seconds))
    release.lock_file("killed-here-4").close()
    with release.lock_file("frozen-here-3") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(UsageError, match=r"on it: elsewhere-1, frozen-here-3 \(.*SIGTERM"):
            await release.open()
    assert not await release.has_migrated() and not release.copy.exists()
    await release.old.write(workers.forget, "elsewhere-1")
    await release.open()
    assert await release.has_migrated()


async def test_a_worker_that_is_just_starting_is_seen(release):
    begun = asyncio.Event()

    async def start(tx):
        await workers.beat(tx, worker("late-1", 600))
        begun.set()
        await asyncio.sleep(0.5)

    starting = asyncio.create_task(release.old.write(start))
    await begun.wait()
    with pytest.raises(UsageError, match="late-1"):
        await release.open()
    await starting


async def test_of_many_processes_one_migrates(release):
    release.meanwhile = lambda tx: asyncio.sleep(0.2)
    await asyncio.gather(*(release.open() for _ in range(5)))
    assert release.steps == 1 and await release.has_migrated()


async def test_a_migration_that_fails_leaves_the_ledger_as_it_was(release):
    release.meanwhile = lambda tx: tx.execute("INSERT INTO nowhere VALUES (1)")
    with pytest.raises(LedgerError, match="nowhere"):
        await release.open()
    assert not await release.has_migrated()


@on_sqlite
async def test_the_copy_is_whole_private_and_announced_once(release, caplog):
    await release.old.write(workers.beat, worker("only-in-the-log", -1))
    release.copy.with_suffix(".part").write_text("left by a kill")
    await asyncio.gather(*(release.open() for _ in range(3)))
    assert [str(release.copy) in message for message in caplog.messages] == [True]
    assert list(release.home.glob("ledger-*")) == [release.copy] and release.copy.stat().st_mode & 0o777 == 0o600
    with closing(sqlite3.connect(release.copy)) as copy:
        found = copy.execute("SELECT MAX(version), (SELECT id FROM workers) FROM migrations").fetchone()
    assert found == (TODAY, "only-in-the-log")


@on_sqlite
async def test_a_new_ledger_is_not_copied(tmp_path, database_url, caplog):
    await (await open_store(tmp_path)).close()
    assert not list(tmp_path.glob("ledger-*")) and not caplog.messages


@on_sqlite
async def test_without_room_for_the_copy_nothing_is_migrated(release):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, usual[1]))
    try:
        with pytest.raises(LedgerError, match=f"copied to {release.copy} .* Make room"):
            await release.open()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not await release.has_migrated() and not list(release.home.glob("ledger-*"))
    await release.open()
    assert release.copy.exists()


@on_postgres
async def test_a_long_migration_outlasts_the_limits_on_a_stalled_session(release, database_url, monkeypatch):
    monkeypatch.setattr(postgres_connection, "STATEMENT_SECONDS", 0.5)
    monkeypatch.setattr(postgres_connection, "STALL_SECONDS", 0.1)
    for setting in "idle_in_transaction_session_timeout", "lock_timeout":
        monkeypatch.setitem(postgres_connection._SESSION, setting, "400ms")

    async def slowly(tx):
        assert release.steps == 1, "it was cut short, and began again"
        await tx.execute("SELECT pg_sleep(0.6)")
        await asyncio.sleep(0.5)
        impatient = await postgres_connection.Connection.open(database_url)
        await impatient.end_stalled()
        await impatient.driver.close()

    release.meanwhile = slowly
    await asyncio.gather(release.open(), release.open())
    assert await release.has_migrated()
