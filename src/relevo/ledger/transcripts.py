"""Reading transcripts. A follow-up refers to its session's earlier messages, so that each is stored once."""

from relevo.domain.messages import Earlier, Entry, Reply, ToolResult, User, as_history
from relevo.domain.plan import ROOT
from relevo.ledger.rows import decompressed, reader
from relevo.ledger.store import Tx

_ALL = 2**31 - 1
_read_step = reader(list[Entry | Earlier], "transcript")


async def read(tx: Tx, run: str, task: str) -> list[Entry]:
    entries: list[Entry] = []
    for each in await _stored(tx, run, task, _ALL):
        entries += await _earlier(tx, each) if isinstance(each, Earlier) else [each]
    return entries


async def lend(tx: Tx, run: str) -> tuple[list[Entry], Earlier]:
    """The root's transcript as it stands, and a reference to just that much of it."""
    ((steps,),) = await tx.all("SELECT COUNT(*) FROM messages WHERE run = $1 AND task = $2", run, ROOT)
    return await read(tx, run, ROOT), Earlier(run, steps)


async def _earlier(tx: Tx, reference: Earlier | None) -> list[Entry]:
    """A reference comes before a transcript's own messages, so the chain is read from its newest end."""
    newest_first: list[Entry] = []
    intact = True
    while reference:
        intact &= reference.intact
        stored = await _stored(tx, reference.run, ROOT, reference.steps)
        messages = (each for each in reversed(stored) if isinstance(each, (User, Reply, ToolResult)))
        newest_first += [as_history(message, intact=intact) for message in messages]
        reference = next((each for each in stored if isinstance(each, Earlier)), None)
    return newest_first[::-1]


async def _stored(tx: Tx, run: str, task: str, steps: int) -> list[Entry | Earlier]:
    sql = "SELECT body FROM messages WHERE run = $1 AND task = $2 AND position < $3 ORDER BY position"
    return [each for (body,) in await tx.all(sql, run, task, steps) for each in _read_step(decompressed(body))]
