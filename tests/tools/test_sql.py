import sqlite3
from contextlib import closing

import pytest
from support.postgres import postgres_server
from support.tools import Agent

from relevo.settings import SqlConnection
from relevo.tools import sql

COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
async def shop(request, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop #1.db")) as database:
        database.execute("VACUUM")
    url = "sqlite:///shop #1.db" if request.param == "sqlite" else request.getfixturevalue("postgres").database()
    agent = Agent(tmp_path, sql={"shop": SqlConnection(url=url), "admin": SqlConnection(url=url, write=True)})
    await agent("sql", connection="admin", query="CREATE TABLE items (name text, price int)")
    await agent("sql", connection="admin", query="INSERT INTO items VALUES ('a,b', 1), (NULL, 2)")
    return agent


async def test_rows_come_as_csv_and_are_capped(shop):
    assert await shop("sql", connection="shop", query="SELECT * FROM items;") == 'name,price\n"a,b",1\nNULL,2\n[2 rows]'
    assert "\n200\n[Only the first 200 rows" in await shop("sql", connection="shop", query=COUNTING.format("i"))
    assert "nothing" in await shop.refused("sql", connection="shop", query="SELECT * FROM nothing")
    assert "admin (" in await shop.refused("sql", query="SELECT 1")


async def test_a_write_that_returns_rows_is_kept_whole(shop):
    insert = "INSERT INTO items " + COUNTING.format("'n', i") + " LIMIT 500 RETURNING price"
    assert "Only the first" in await shop("sql", connection="admin", query=insert)
    assert "502" in await shop("sql", connection="shop", query="SELECT count(*) FROM items")


async def test_a_read_only_connection_changes_nothing(shop):
    for query in (
        "DELETE FROM items",
        "DELETE FROM items RETURNING name",
        "SELECT 1; DELETE FROM items",
        "COMMIT; DELETE FROM items",
        "WITH gone AS (DELETE FROM items RETURNING 1) SELECT * FROM gone",
        "SET TRANSACTION READ WRITE",
        "SELECT set_config('transaction_read_only', 'off', true)",
        "SELECT pg_read_file('PG_VERSION')",
        "PRAGMA query_only = off",
        "PRAGMA user_version = 3",
        f"ATTACH '{shop.root}/new.db' AS new",
        f"VACUUM INTO '{shop.root}/new.db'",
        f"COPY items TO '{shop.root}/new.db'",
    ):
        await shop.refused("sql", connection="shop", query=query)
    assert "\n2\n" in await shop("sql", connection="shop", query="SELECT count(*) FROM items")
    assert not (shop.root / "new.db").exists()


async def test_a_read_only_run_cannot_use_a_writable_connection_to_write(shop):
    reader = Agent(shop.root, read_only=True, sql=shop.context.settings.sql)
    assert reader.tools["sql"].read_only and not shop.tools["sql"].read_only
    await reader.refused("sql", connection="admin", query="DELETE FROM items")


async def test_a_slow_query_is_stopped(shop, monkeypatch):
    monkeypatch.setattr(sql, "SECONDS", 0.1)
    error = await shop.refused("sql", connection="shop", query=COUNTING.format("count(*)"))
    assert "stopped after" in error or "statement timeout" in error


async def test_the_schema_can_be_read(shop):
    queries = ["SELECT column_name FROM information_schema.columns WHERE table_name = 'items'"]
    if "SQLite" in shop.tools["sql"].spec.description:
        queries = ["PRAGMA table_info(items)", "SELECT name FROM pragma_table_info('items')"]
    for query in queries:
        assert "price" in await shop("sql", connection="shop", query=query)


async def test_a_missing_database_is_not_created(tmp_path):
    agent = Agent(tmp_path, sql={"gone": SqlConnection(url="sqlite:///gone.db", write=True)})
    assert "unable to open" in await agent.refused("sql", query="SELECT 1")
    assert not (tmp_path / "gone.db").exists()
