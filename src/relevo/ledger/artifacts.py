"""Long texts of one run, by address."""

from relevo.domain.runs import Claim
from relevo.ledger.rows import packed, read_outcome, unpacked
from relevo.ledger.run_lock import fenced
from relevo.ledger.store import Tx

REPORT = "artifact:report/"  # and a task's name: its whole report
TRACEBACK = "traceback:"  # and a task's name. No agent's tool reads an address that lacks `artifact:`


async def save(tx: Tx, claim: Claim, address: str, text: str) -> None:
    async with fenced(tx, claim):
        await put(tx, claim.run, address, packed(text))


async def put(tx: Tx, run: str, address: str, body: bytes) -> None:
    """`body` is the text, packed."""
    await tx.execute(
        "INSERT INTO artifacts (run, address, body) VALUES ($1, $2, $3)"
        " ON CONFLICT (run, address) DO UPDATE SET body = $3",
        *(run, address, body),
    )


async def read(tx: Tx, run: str, address: str) -> str | None:
    if address.startswith(REPORT):
        row = await tx.one("SELECT outcome FROM tasks WHERE run = $1 AND name = $2", run, address.removeprefix(REPORT))
        return read_outcome(row[0]).report if row and row[0] else None
    row = await tx.one(  # a follow-up's transcript names the artifacts of its session's earlier runs
        "SELECT a.body FROM runs asking JOIN runs r ON r.session = asking.session JOIN artifacts a ON a.run = r.id"
        " WHERE asking.id = $1 AND a.address = $2 ORDER BY r.id = $1 DESC, r.created DESC LIMIT 1",
        *(run, address),
    )
    return unpacked(row[0], str) if row else None
