"""Databases as hosts hand them out: behind TLS, and behind PgBouncer."""

import asyncio

import pytest
from support.pgbouncer import pgbouncer
from support.postgres import postgres_server
from support.site import task

from relevo.domain.errors import LedgerError, UsageError
from relevo.ledger import open_store
from relevo.ledger.stores import postgres_connection, postgres_pool

OUTSIDE = (
    "SELECT count(*) FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass"
    " AND refobjid IN (SELECT oid FROM pg_namespace WHERE nspname = 'public')"
)
on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


@pytest.fixture(scope="module")
def host():
    with postgres_server() as server:
        server.certificate = server.offer_tls("localhost")
        server.sql("CREATE ROLE guarded LOGIN PASSWORD 'hunter2'")
        server.sql("CREATE DATABASE app OWNER guarded")
        yield server


def address(host, query, name="localhost"):
    return f"postgres://guarded:hunter2@{name}:{host.port}/app?{query.format(certificate=host.certificate)}"


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=require",
        "ssl=true",
        "sslmode=require&channel_binding=require",
        "sslmode=require&channel_binding=prefer&connect_timeout=10&gssencmode=disable",
        "sslmode=verify-full&sslrootcert=system",
        "sslrootcert=system&target_session_attrs=read-write&application_name=mine",
        "sslmode=verify-full&sslrootcert={certificate}&channel_binding=require",
        "sslmode=require&keepalives=1&keepalives_idle=30&supa=base-pooler.x&options=-c%20work_mem%3D8MB",
    ],
)
async def test_the_usual_urls_work(tmp_path, host, monkeypatch, query):
    monkeypatch.setenv("SSL_CERT_FILE", str(host.certificate))
    store = await open_store(tmp_path, address(host, query))
    assert await store.read(lambda tx: tx.one("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")) == (True,)
    await store.close()


@pytest.mark.parametrize(
    ("query", "name", "said"),
    [
        ("channel_binding=require", "localhost", "certificate verify failed.*sslrootcert=FILE"),
        ("sslrootcert=system", "localhost", "certificate verify failed.*sslrootcert=FILE"),
        ("sslmode=require&sslrootcert={certificate}&channel_binding=require", "127.0.0.1", "mismatch"),
        ("sslmode=verify-full", "localhost", "Add sslrootcert=system"),
        ("sslmode=verify-full&sslrootcert=absent.pem", "localhost", "file that sslrootcert names"),
        ("sslmode=disable&channel_binding=require", "localhost", "Drop one"),
        ("gssencmode=require", "localhost", "Use TLS"),
        ("connect_timeout=soon", "localhost", "Give it in seconds"),
        ("sslmod=require", "localhost", '"sslmod"'),
    ],
)
async def test_a_promise_that_cannot_be_kept_is_refused(tmp_path, host, monkeypatch, query, name, said):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(UsageError, match=said) as raised:
        await open_store(tmp_path, address(host, query, name))
    assert "hunter2" not in str(raised.value)


async def test_connect_timeout_limits_the_wait(tmp_path):
    async with await asyncio.start_server(lambda *ends: held.append(ends), "127.0.0.1") as mute:
        held, url = [], f"postgresql://127.0.0.1:{mute.sockets[0].getsockname()[1]}/x?connect_timeout=0.2"
        with pytest.raises(LedgerError, match="did not answer in time"):
            await asyncio.wait_for(open_store(tmp_path, url), 7)
        held[0][1].close()


@on_postgres
@pytest.mark.parametrize("size", [20, 2])
async def test_a_fleet_works_through_pgbouncer_in_session_mode(site, provider, postgres, database_url, size):
    provider.on("", "Done.")
    with pgbouncer(postgres, database_url, pool_mode="session", default_pool_size=size) as url:
        site.env["RELEVO_DATABASE_URL"] = url
        async with site.relevo() as relevo:
            await relevo.worker()
            result = await relevo.run(plan=[task(f"t{n}") for n in range(6)], detach=True)
    assert (result.status, len(provider.requests), postgres.sql(OUTSIDE, database_url)) == ("complete", 6, "0")


@on_postgres
async def test_a_long_statement_through_pgbouncer_is_not_taken_for_silence(
    tmp_path, postgres, database_url, monkeypatch
):
    monkeypatch.setattr(postgres_pool, "SILENT_SECONDS", 0.5)
    monkeypatch.setattr(postgres_pool, "LOOK_SECONDS", 0.1)
    with pgbouncer(postgres, database_url, pool_mode="session") as url:
        store = await open_store(tmp_path, url)
        assert await asyncio.wait_for(store.read(lambda tx: tx.one("SELECT 1 FROM pg_sleep(1.5)")), 10) == (1,)
        await store.close()


@on_postgres
@pytest.mark.parametrize("settings", [{}, {"default_pool_size": 1}, {"server_round_robin": 1, "min_pool_size": 3}])
async def test_transaction_mode_is_refused_and_nothing_is_left(tmp_path, postgres, database_url, settings):
    with pgbouncer(postgres, database_url, pool_mode="transaction", **settings) as url:
        for _ in range(3):
            with pytest.raises(UsageError, match=r"transaction mode.*session mode"):
                await open_store(tmp_path, url)
        left = "SELECT current_setting('search_path'), (SELECT count(*) FROM pg_prepared_statements)"
        assert postgres.sql(left, url) == '"$user", public|0'
    assert postgres.sql(f"{OUTSIDE} UNION ALL SELECT 1 FROM pg_namespace WHERE nspname = 'relevo'", database_url) == "0"


@on_postgres
async def test_a_transaction_in_another_session_does_nothing(tmp_path, postgres, database_url, monkeypatch):
    """As if a busy pooler had passed the first look."""
    monkeypatch.setattr(postgres_connection, "refuse_sharing", lambda *_: asyncio.sleep(0))
    with (
        pgbouncer(postgres, database_url, pool_mode="transaction", server_reset_query_always=1) as url,
        pytest.raises(UsageError, match="session mode"),
    ):
        await open_store(tmp_path, url)
    assert postgres.sql(OUTSIDE, database_url) == "0"
