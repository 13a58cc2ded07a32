"""Telling a pooler that shares sessions from one that does not, without leaving anything in a session."""

import asyncio
from contextlib import suppress
from typing import Any

import asyncpg

from relevo.ledger.stores.postgres_url import connect

ROUNDS = 3
SECOND_SECONDS = 2


class SharedSession(asyncpg.InterfaceError):
    def __init__(self) -> None:
        super().__init__("its pooler is in transaction mode, and Relevo needs LISTEN and session settings")


async def refuse_sharing(url: str, driver: "asyncpg.Connection[Any]") -> None:
    """In session mode, two clients each keep a session of their own however their transactions overlap."""
    ours = await _begin(driver)
    await driver.execute("COMMIT")
    if ours == driver.get_server_pid():  # a pooler makes that number up
        return
    with suppress(TimeoutError, asyncpg.TooManyConnectionsError):  # no session is free, so ours is not for sharing
        second = await connect(url, SECOND_SECONDS)
        try:
            for _ in range(ROUNDS):
                async with asyncio.timeout(SECOND_SECONDS):
                    theirs = await _begin(second)
                is_shared = theirs == ours or await _begin(driver) != ours
                await second.execute("COMMIT")
                await driver.execute("ROLLBACK")
                if is_shared:
                    raise SharedSession
        finally:
            second.terminate()


async def _begin(driver: "asyncpg.Connection[Any]") -> int:
    """Begin a transaction, and return its session."""
    await driver.execute("BEGIN")
    unnamed = await driver.prepare("SELECT pg_backend_pid()", name="")
    return int(await unnamed.fetchval())
