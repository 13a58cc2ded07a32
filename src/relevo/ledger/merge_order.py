"""Which of a run's waiting patches may go next, and in which order."""

from relevo.ledger.rows import unpacked
from relevo.ledger.store import Tx


async def next_tasks(tx: Tx, run: str, most: int) -> list[str]:
    """Those that resolved a conflict go first. None may change the files of one that is still resolving."""
    away = await tx.all("SELECT held FROM merges WHERE run = $1 AND held IS NOT NULL AND files IS NULL", run)
    held = {path for (paths,) in away for path in unpacked(paths, list[bytes])}
    sql = "SELECT task, files FROM merges WHERE run = $1 AND files IS NOT NULL ORDER BY held IS NULL, position"
    if not held:
        return [task for task, _ in await tx.all(sql + " LIMIT $2", run, most)]
    return [task for task, files in await tx.all(sql, run) if held.isdisjoint(unpacked(files, list[bytes]))][:most]
