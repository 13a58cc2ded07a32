"""Long texts of one run, by address."""

import zlib

import msgspec

from relevo.domain.runs import Claim, Outcome
from relevo.ledger.locked import fenced
from relevo.ledger.rows import packed
from relevo.ledger.store import Tx

REPORT = "artifact:report/"  # and a task's name: its whole report


async def save(tx: Tx, claim: Claim, address: str, text: str) -> None:
    async with fenced(tx, claim):
        await tx.execute(
            "INSERT INTO artifacts (run, address, body) VALUES ($1, $2, $3)"
            " ON CONFLICT (run, address) DO UPDATE SET body = $3",
            *(claim.run, address, packed(text)),
        )


async def read(tx: Tx, run: str, address: str) -> str | None:
    if address.startswith(REPORT):
        row = await tx.one("SELECT outcome FROM tasks WHERE run = $1 AND name = $2", run, address.removeprefix(REPORT))
        return msgspec.json.decode(row[0], type=Outcome).report if row and row[0] else None
    row = await tx.one(  # a follow-up's transcript names the artifacts of its session's earlier runs
        "SELECT a.body FROM runs asking JOIN runs r ON r.session = asking.session JOIN artifacts a ON a.run = r.id"
        " WHERE asking.id = $1 AND a.address = $2 ORDER BY r.id = $1 DESC, r.created DESC LIMIT 1",
        *(run, address),
    )
    return msgspec.json.decode(zlib.decompress(row[0]), type=str) if row else None
