"""What a run inherits from its session."""

from typing import NamedTuple

from relevo.domain.messages import Earlier, Entry
from relevo.domain.results import Result
from relevo.ledger import transcripts, views
from relevo.ledger.rows import read_run_state
from relevo.ledger.store import Tx


class EarlierRun(NamedTuple):
    entries: list[Entry]  # its root's transcript
    reference: Earlier  # to just that much of it
    result: Result
    previous: str | None


async def earlier_run(tx: Tx, run: str) -> EarlierRun:
    return EarlierRun(*await transcripts.lend(tx, run), await views.result(tx, run), await previous_run(tx, run))


async def previous_run(tx: Tx, run: str) -> str | None:
    row = await tx.one("SELECT state FROM runs WHERE id = $1", run)
    return read_run_state(row[0]).follows if row else None


async def has_cost_limit(tx: Tx, session: str) -> bool:
    return await tx.one("SELECT 1 FROM sessions WHERE id = $1 AND max_cost IS NOT NULL", session) is not None
