"""What a run inherits from its session."""

from relevo.ledger.rows import read_run_state
from relevo.ledger.store import Tx


async def previous_run(tx: Tx, run: str) -> str | None:
    row = await tx.one("SELECT state FROM runs WHERE id = $1", run)
    return read_run_state(row[0]).follows if row else None


async def has_cost_limit(tx: Tx, session: str) -> bool:
    return await tx.one("SELECT 1 FROM sessions WHERE id = $1 AND max_cost IS NOT NULL", session) is not None
