"""The `sql` tool: one statement on a connection that the settings name. The database itself refuses writes."""

import csv
import io
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from relevo.domain.errors import ToolError
from relevo.domain.text import line
from relevo.domain.threads import in_own_thread, in_thread
from relevo.settings import SqlConnection
from relevo.tools.context import ToolContext
from relevo.tools.paging import PAGE_BYTES
from relevo.tools.tool import Tool, tool

Rows = tuple[list[str], Sequence[Iterable[Any]]]
MAX_ROWS = 200
SECONDS = 30
_CELL_WIDTH = 2000
_SCHEMA_PRAGMAS = {
    "table_info",
    "table_xinfo",
    "table_list",
    "index_list",
    "index_info",
    "index_xinfo",
    "foreign_key_list",
    "data_version",
}


def sql_tool(connections: Mapping[str, SqlConnection], may_write: bool) -> Tool:
    writable = {name for name, connection in connections.items() if connection.write and may_write}
    kinds = {name: "PostgreSQL" if _is_postgres(each.url) else "SQLite" for name, each in connections.items()}
    listed = ", ".join(
        f"{name} ({kind}, {'writable' if name in writable else 'read-only'})" for name, kind in kinds.items()
    )

    async def sql(query: str, context: ToolContext, connection: str = "") -> str:
        name = connection or (next(iter(connections)) if len(connections) == 1 else "")
        if name not in connections:
            raise ToolError(f"`connection` must be one of: {listed}.")
        url, workspace = connections[name].url, context.require_workspace()
        if _is_postgres(url):
            result = await _postgres(url, query, name in writable)
        else:
            file = workspace.root / Path(url.removeprefix("sqlite:///")).expanduser()
            run = in_thread if name in writable else in_own_thread  # a write keeps its lock to its end
            result = await run(_sqlite, file, query, name in writable)
        return result if isinstance(result, str) else _table(*result, workspace.secrets.mask)

    sql.__doc__ = f"Run one SQL statement and get up to {MAX_ROWS} rows as CSV. Connections: {listed}."
    return tool(sql, read_only=not writable)


def _is_postgres(url: str) -> bool:
    return url.startswith(("postgresql://", "postgres://"))


def _sqlite(file: Path, query: str, write: bool) -> Rows | str:
    def authorize(action: int, subject: str | None, *_: object) -> int:
        if action == sqlite3.SQLITE_PRAGMA:
            allowed = str(subject).lower() in _SCHEMA_PRAGMAS
        else:
            allowed = action not in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT)
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    deadline = time.monotonic() + SECONDS
    try:
        with closing(
            sqlite3.connect(f"{file.as_uri()}?mode={'rw' if write else 'ro'}", uri=True, isolation_level=None)
        ) as database:
            database.execute(f"PRAGMA query_only = {not write}")
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 16_000_000)
            database.set_authorizer(authorize)
            database.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
            with closing(database.execute(query)) as cursor:
                if cursor.description is None:
                    return f"Done: {max(cursor.rowcount, 0)} rows changed."
                return [column[0] for column in cursor.description], cursor.fetchmany(MAX_ROWS + 1)
    except sqlite3.Error as error:
        cause = f"stopped after {SECONDS} s. Narrow the query" if time.monotonic() > deadline else error
        raise ToolError(f"SQLite ({file.name}): {cause}") from None


async def _postgres(url: str, query: str, write: bool) -> Rows | str:
    try:
        import asyncpg

        from relevo.ledger.stores.postgres_url import connect
    except ImportError:
        raise ToolError("PostgreSQL needs a driver: reinstall Relevo with its `postgres` extra.") from None

    try:
        database = await connect(url, 10, name="relevo sql", command_seconds=SECONDS + 5, cached=0)
        try:
            await database.execute(
                f"BEGIN {'' if write else 'READ ONLY'}; SET LOCAL statement_timeout = {int(SECONDS * 1000)}"
            )
            # After a first query the transaction can no longer be made writable.
            if await database.fetchval("SELECT current_setting('is_superuser')::bool") and not write:
                # Even a read-only transaction lets a superuser read and write the server's files.
                await database.execute("SET LOCAL ROLE pg_read_all_data; SET LOCAL row_security = off")
            statement = await database.prepare(query)  # a prepared statement cannot hold a second one
            if columns := [column.name for column in statement.get_attributes()]:
                result: Rows | str = columns, await (await statement.cursor()).fetch(MAX_ROWS + 1)
            elif write:
                await statement.fetch()
                result = f"Done: {statement.get_statusmsg()}."
            else:
                raise ToolError("This connection is read-only: it runs only statements that return rows.")
            await database.execute("COMMIT" if write else "ROLLBACK")
            return result
        finally:
            database.terminate()
    except (asyncpg.PostgresError, asyncpg.InterfaceError, OSError, ValueError) as error:
        raise ToolError(f"PostgreSQL: {line(str(error), 1000) or 'no answer in time'}") from None


def _table(columns: list[str], rows: Sequence[Iterable[Any]], mask: Callable[[str], str]) -> str:
    def cell(value: Any) -> str:
        text = "NULL" if value is None else f"<{len(value):,} bytes>" if isinstance(value, bytes) else mask(str(value))
        return text if len(text) <= _CELL_WIDTH else f"{text[:_CELL_WIDTH]}… ({len(text):,} characters)"

    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(columns)
    for count, row in enumerate(rows):
        if count == MAX_ROWS or table.tell() > PAGE_BYTES:
            return f"{table.getvalue()}[Only the first {count} rows. Narrow the query, or aggregate.]"
        writer.writerow(map(cell, row))
    return f"{table.getvalue()}[{len(rows)} rows]"
