"""One connection to PostgreSQL, its commits, and what its failures mean."""

import asyncio
import secrets
import ssl
from collections.abc import Iterable
from typing import Any, Self
from urllib.parse import urlsplit

import asyncpg

from relevo.domain.text import line
from relevo.ledger.stores.postgres_pooler import SharedSession, refuse_sharing
from relevo.ledger.stores.postgres_url import connect

SCHEMA = "relevo"
TOPICS_CHANNEL, JOBS_CHANNEL = "relevo_topics", "relevo_jobs"
CONNECT_SECONDS = 5
FIRST_CONNECT_SECONDS = 15  # longer than the later ones, which are tried again
SESSION_SECONDS = 2  # a pooler with no session to spare lets a client in, and then has it wait
STATEMENT_SECONDS = 120
STALL_SECONDS = 5  # how long a frozen process may keep a run locked

FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_SHARED = (SharedSession, asyncpg.InvalidSQLStatementNameError, asyncpg.DuplicatePreparedStatementError)
# Set by a statement, since poolers refuse them at start-up or drop them.
_SESSION = {
    "search_path": SCHEMA,
    "idle_in_transaction_session_timeout": f"{STALL_SECONDS}s",
    "lock_timeout": f"{STALL_SECONDS + 1}s",
    "default_transaction_isolation": "read committed",
    # Every query has its index, and a plan made while a table was small must still suit it once it has grown.
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
}


class Connection:
    def __init__(self, driver: "asyncpg.Connection[Any]") -> None:
        self.driver = driver
        self.id = secrets.randbits(63)
        self.session = 0  # the server's process id
        self.commits = 0

    @classmethod
    async def open(cls, url: str, *, first: bool = False) -> Self:
        seconds = FIRST_CONNECT_SECONDS if first else CONNECT_SECONDS
        made = cls(await connect(url, seconds, command_seconds=STATEMENT_SECONDS))
        try:
            async with asyncio.timeout(seconds if first else SESSION_SECONDS):
                if first:
                    await refuse_sharing(url, made.driver)
                await made.configure()
        except BaseException as error:
            made.driver.terminate()
            if isinstance(error, TimeoutError):
                raise asyncpg.TooManyConnectionsError("it gave Relevo no session in time") from None
            raise
        return made

    async def configure(self) -> None:
        settings = ", ".join(f"set_config('{name}', '{value}', false)" for name, value in _SESSION.items())
        self.session = await self.driver.fetchval(f"SELECT pg_backend_pid(), {settings}")

    async def commit(self, topics: Iterable[str], sender: str) -> None:
        """Commit with a receipt, by which another connection can learn that it happened. One round trip."""
        receipt = (
            f"INSERT INTO receipts SELECT {self.id}, {self.commits}, now()"
            " WHERE pg_current_xact_id_if_assigned() IS NOT NULL"
            " ON CONFLICT (connection) DO UPDATE SET commits = excluded.commits, written = now();"
        )
        notices = "".join(f"NOTIFY {TOPICS_CHANNEL}, '{sender}{topic.encode().hex()}';" for topic in topics)
        await self.driver.execute(f"{receipt} {notices} COMMIT")

    async def confirm(self, lost: "Connection") -> bool:
        """Whether the last commit of a lost connection happened. Waits for its transaction to end, either way."""
        await self.driver.execute("SELECT pg_advisory_xact_lock($1)", lost.id)
        found = await self.driver.fetchval("SELECT commits FROM receipts WHERE connection = $1", lost.id)
        return bool(found == lost.commits)

    async def has_table(self, name: str) -> bool:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = $1 AND tablename = $2"
        return bool(await self.driver.fetchval(sql, SCHEMA, name))

    async def busy_sessions(self, seconds: float) -> set[int]:
        """The sessions that have not just waited for their client for `seconds`.

        One that is idle inside a transaction counts as busy: the server ends it by itself.
        """
        rows = await self.driver.fetch(
            "SELECT pid FROM pg_stat_activity WHERE (state IN ('idle', 'active') AND wait_event = 'ClientRead'"
            " AND state_change < now() - make_interval(secs => $1)) IS NOT TRUE",
            seconds,
        )
        return {pid for (pid,) in rows}

    async def end_stalled(self) -> None:
        """End Relevo's sessions that froze in the middle of a statement, where the idle time-out does not count."""
        await self.driver.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'relevo'"
            " AND datname = current_database() AND usename = current_user AND xact_start IS NOT NULL"
            f" AND wait_event IN ('ClientRead', 'ClientWrite') AND state_change < now() - interval '{STALL_SECONDS}s'"
        )


def is_passing(error: BaseException) -> bool:
    """Whether waiting may help: a lost connection, a deadlock, a lock, a full disk, a restart or a failover."""
    if isinstance(error, asyncpg.PostgresError):
        return (error.sqlstate or "").startswith(("08", "25P03", "25006", "40", "53", "55P03", "57", "58"))
    return not isinstance(error, (ValueError, SharedSession))


def explain(url: str, error: BaseException) -> str:
    """The cause and its fix, on one line that holds no password."""
    parts = urlsplit(url)
    fixes: dict[type | tuple[type, ...], str] = {
        asyncpg.InvalidAuthorizationSpecificationError: "Check the user and the password in RELEVO_DATABASE_URL",
        asyncpg.InvalidCatalogNameError: "Create it with createdb, or correct RELEVO_DATABASE_URL",
        asyncpg.InsufficientPrivilegeError: f"Let the user create the schema {SCHEMA}, or make it that schema's owner",
        asyncpg.DiskFullError: "Free some disk space on its server",
        asyncpg.TooManyConnectionsError: "Raise its max_connections or its pooler's size, or run fewer workers",
        ssl.SSLCertVerificationError: "Check the host's name, or add its authority's certificate with sslrootcert=FILE",
        _SHARED: "Put its pooler in session mode, or use the database's direct address",
    }
    usual = "Check that its server is running, and RELEVO_DATABASE_URL"
    fix = next((fix for kind, fix in fixes.items() if isinstance(error, kind)), usual)
    cause = "the connection was refused" if isinstance(error, ConnectionRefusedError) else str(error).partition("\n")[0]
    place = parts.netloc.rpartition("@")[2] + parts.path
    return f"The database {place} cannot be used: {line(cause).rstrip('.') or 'it did not answer in time'}. {fix}."
