"""PGQueuer on the ledger's connections. It is slow to import, so this module is loaded only when it is used."""

import hashlib
from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from typing import Any

import asyncpg
from pgqueuer import AsyncpgDriver, Queries
from pgqueuer.adapters.persistence import qb
from pgqueuer.domain.settings import DBSettings
from pgqueuer.types import QueueEntrypoint

from relevo.domain.text import clean
from relevo.ledger.stores.postgres_connection import JOBS_CHANNEL, SCHEMA


def queries(driver: "asyncpg.Connection[Any]") -> Queries:
    return Queries(AsyncpgDriver(driver), *builders())


def entrypoint(queue: str, place: str) -> QueueEntrypoint:
    """One for each route, so that a worker asks only for the jobs that it can do. `place` is as it is stored."""
    at = f"at {hashlib.sha256(place.encode()).hexdigest()[:16]} " if place else ""
    return QueueEntrypoint(f"{at}queue {clean(queue)}")


async def offer(driver: "asyncpg.Connection[Any]", queue: str, place: str, run: str, seconds: float) -> int:
    after = timedelta(seconds=seconds)
    (job,) = await queries(driver).enqueue(entrypoint(queue, place), run.encode(), execute_after=after)
    return job


@cache
def builders() -> Sequence[Any]:
    """By default PGQueuer takes its names from variables such as CHANNEL and TRIGGER. This is its only other way."""
    settings = DBSettings.model_construct(db_schema=SCHEMA, channel=JOBS_CHANNEL)
    return qb.QueryBuilderEnvironment(settings), qb.QueryQueueBuilder(settings), qb.QuerySchedulerBuilder(settings)
