"""All that a run on `--repo` needs on another machine: its branch's tip, and its git objects as packs.

A pack leaves out what the run's first commit and its earlier packs hold, so a machine takes all that it lacks.
"""

from collections.abc import Sequence

from relevo.domain.changes import Change
from relevo.ledger import changes
from relevo.ledger.store import Tx


async def tip(tx: Tx, run: str) -> str | None:
    """None until the branch has moved from where the run began."""
    row = await tx.one("SELECT tip FROM tips WHERE run = $1", run)
    return row[0] if row else None


async def move_tip(tx: Tx, run: str, old: str, new: str) -> None:
    """Only from `old`, so that a worker that was frozen cannot take it back."""
    sql = "INSERT INTO tips (run, tip) VALUES ($1, $3) ON CONFLICT (run) DO UPDATE SET tip = $3 WHERE tips.tip = $2"
    await tx.execute(sql, run, old, new)


async def pushed(tx: Tx, batch: Sequence[Change], parent: str) -> None:
    await changes.end_all(tx, batch)
    await move_tip(tx, batch[-1].run, parent, batch[-1].commit)


async def add_pack(tx: Tx, run: str, head: str, body: bytes) -> None:
    await tx.execute("INSERT INTO packs (run, head, body) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", run, head, body)


async def heads(tx: Tx, run: str) -> set[str]:
    """The tree or commit that each of the run's packs was made for."""
    return {head for (head,) in await tx.all("SELECT head FROM packs WHERE run = $1", run)}


async def pack(tx: Tx, run: str, head: str) -> bytes:
    """Empty once `gc` has removed the run."""
    row = await tx.one("SELECT body FROM packs WHERE run = $1 AND head = $2", run, head)
    return bytes(row[0]) if row else b""
