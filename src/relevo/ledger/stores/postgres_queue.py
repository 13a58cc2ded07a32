"""PGQueuer on one of the ledger's connections. It is slow to import, so this module is loaded only when it is used."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from typing import Any

import asyncpg
from pgqueuer import AsyncpgDriver, Queries
from pgqueuer.adapters.persistence import qb
from pgqueuer.domain.settings import DBSettings
from pgqueuer.domain.types import QueueEntrypoint

from relevo.domain.text import clean
from relevo.ledger.stores.postgres_connection import JOBS_CHANNEL, SCHEMA


def queries(driver: "asyncpg.Connection[Any]") -> Queries:
    return Queries(AsyncpgDriver(driver), *_builders())


def entrypoint(queue: str) -> QueueEntrypoint:
    return QueueEntrypoint(f"queue {clean(queue)}")


async def offer(driver: "asyncpg.Connection[Any]", queue: str, run: str, seconds: float) -> int:
    (job,) = await queries(driver).enqueue(entrypoint(queue), run.encode(), execute_after=timedelta(seconds=seconds))
    return job


@cache
def _builders() -> Sequence[Any]:
    # Not DBSettings(...), which would take names from variables such as CHANNEL and PREFIX.
    settings = DBSettings.model_construct(db_schema=SCHEMA, channel=JOBS_CHANNEL)
    return qb.QueryBuilderEnvironment(settings), qb.QueryQueueBuilder(settings), qb.QuerySchedulerBuilder(settings)
