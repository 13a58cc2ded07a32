"""The merge queue's rows. A task waits on its row, and one of those that wait is woken to merge for all of them."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from relevo.domain.merges import Place, Queued, Verdict
from relevo.domain.runs import Claim
from relevo.ledger import changes, graph, merge_order
from relevo.ledger.rows import packed, read_run_state, unpacked
from relevo.ledger.run_lock import fenced
from relevo.ledger.store import Tx


async def join(tx: Tx, claim: Claim, patch: Queued, files: Sequence[bytes]) -> None:
    """Add the task's patch. One that comes back from a conflict keeps its place."""
    async with fenced(tx, claim) as (run, task):
        run.event("queued-to-merge", task, files=len(files))
        await tx.execute(
            "INSERT INTO merges (run, task, position, files, body) VALUES ($1, $2, $3, $4, $5)"
            " ON CONFLICT (run, task) DO UPDATE SET files = $4, body = $5, verdict = NULL",
            *(run.id, task.name, run.state.seq, packed(files), packed(patch)),
        )
        task.state.merge = "queued"
        run.leave_slot(task)
        await run.appoint_merger()


async def place(tx: Tx, run: str, task: str) -> Place | None:
    row = await tx.one("SELECT body, verdict FROM merges WHERE run = $1 AND task = $2 AND body IS NOT NULL", run, task)
    return Place(unpacked(row[0], Queued), row[1] and unpacked(row[1], Verdict)) if row else None


async def is_merger(tx: Tx, claim: Claim) -> bool:
    """Whether the task is to merge now. It passes that on once its own patch is judged, or none can go."""
    async with fenced(tx, claim) as (run, task):
        if run.state.merger != task.name:
            return False
        if task.state.merge == "queued" and await merge_order.next_tasks(tx, run.id, 1):
            return True
        task.state.claimed = run.state.seconds  # its own time limit is not for merging others' patches
        run.state.merger = None
        await run.appoint_merger()
        return False


async def next_batch(tx: Tx, run: str, most: int) -> list[Queued]:
    places = [await place(tx, run, task) for task in await merge_order.next_tasks(tx, run, most)]
    return [each.patch for each in places if each]


async def waiting(tx: Tx, run: str) -> int:
    return int((await tx.all("SELECT COUNT(files) FROM merges WHERE run = $1", run))[0][0])


async def are_queued(tx: Tx, run: str, patches: Sequence[Queued]) -> bool:
    return all([await place(tx, run, patch.task) == Place(patch, None) for patch in patches])


async def more_may_come(tx: Tx, run: str) -> bool:
    """Whether any task but the merger is at work, or about to be."""
    ((body,),) = await tx.all("SELECT state FROM runs WHERE id = $1", run)
    return read_run_state(body).count(frozenset({"ready", "running"})) > 1


async def judge(tx: Tx, claim: Claim, verdicts: Mapping[tuple[str, int], Verdict]) -> None:
    """Record the verdicts on the patches that joined as these tasks and claims, and wake the tasks."""
    async with fenced(tx, claim) as (run, merger):
        merger.state.lost = 0
        for (name, joined), verdict in verdicts.items():
            found = await place(tx, run.id, name)
            if found is None or found.patch.claim != joined:  # it was cancelled meanwhile
                continue
            task, work = await run.task(name), verdict.handed_back
            if work:
                await changes.save_work(tx, run.id, name, work)
            held = packed(work.conflicts) if work and verdict.seen.overtaken else None
            sql = "UPDATE merges SET files = NULL, held = $3, verdict = $4 WHERE run = $1 AND task = $2"
            await tx.execute(sql, run.id, name, held, packed(replace(verdict, handed_back=None)))
            if verdict.landed_files:
                run.event("merged", task, files=verdict.landed_files, branch=verdict.branch)
            if verdict.conflicts:
                run.event("conflict", task, files=verdict.conflicts)
            task.state.merge = "judged"
            await graph.wake(run, task)
