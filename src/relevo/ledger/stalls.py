"""Runs that someone is to hear about, and telling when one of them has stopped getting anywhere."""

from relevo.domain.lifecycle import RUN_ACTIVE
from relevo.domain.notices import Notice
from relevo.domain.options import Limits
from relevo.ledger import outbox, views
from relevo.ledger.rows import RunState, or_else, read_event, read_run_state
from relevo.ledger.run_lock import LockedRun, locked
from relevo.ledger.store import Tx

STALL_SECONDS = 600


async def subscribe(tx: Tx, run_id: str, audience: str) -> None:
    """Have the run leave notices from now on. `audience` is a digest of their targets."""
    async with locked(tx, run_id) as run:
        run.state.audience, run.state.progressed = audience, run.state.progressed or tx.now


async def suspects(tx: Tx) -> list[str]:
    """The runs that have got nowhere for long, and have not said so."""
    rows = await tx.all(
        "SELECT id, state FROM runs WHERE ended IS NULL AND status IN ('queued', 'running') AND state LIKE $1",
        '%"audience":%',
    )
    return [run for run, state in rows if _is_overdue(or_else(read_run_state, state, RunState(Limits())), tx.now)]


async def report(tx: Tx, run_id: str) -> None:
    """Leave a notice if the run has stalled: once, until it has moved again."""
    async with locked(tx, run_id) as run:
        run.skip_sleep()
        if run.row.status in RUN_ACTIVE and _is_overdue(run.state, tx.now) and (why := await _why(run)):
            run.state.stalled = True
            minutes = (tx.now - _last_moved(run.state)) // 60
            text = f"Run {run.id} has got nowhere for {minutes:.0f} minutes. {outbox.plain(why)}"
            notice = Notice(f"{run.id}-{run.state.seq}-stalled", "stalled", run.id, run.row.status, text)
            await outbox.post(tx, run.row, notice)


def _is_overdue(state: RunState, now: float) -> bool:
    return bool(state.audience) and not state.stalled and now - _last_moved(state) >= STALL_SECONDS


def _last_moved(state: RunState) -> float:
    return max(state.progressed, state.begun)


async def _why(run: LockedRun) -> str | None:
    """None for a run that is only busy, as with a long command."""
    tx = run.tx
    notice, _ = await views.notice(tx, run.id, run.row.queue)
    if notice:
        return notice
    if not run.state.counts.get("running"):
        return "None of its tasks is at work."
    ((body,),) = await tx.all("SELECT body FROM events WHERE run = $1 AND seq = $2", run.id, run.state.seq)
    last = read_event(run.state.seq, body)
    return f"Its model calls fail: {last.detail.get('reason')}" if last.type == "model-retry" else None
