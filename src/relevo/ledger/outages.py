"""Providers that are down: who waits for one, until when, and which one task tries it for all the others.

An outage's row is locked after the run's. No run wakes another: each looks at the row when its own tasks fall due.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from relevo.domain.outages import Outage, Wait
from relevo.domain.runs import Claim
from relevo.ledger.rows import RECHECK_SECONDS, RunState, TaskRow, or_else, read_run_state, reader, to_json
from relevo.ledger.run_lock import LockedRun, fenced
from relevo.ledger.store import Tx

MOST_SECONDS = 120  # between probes. Trouble that returns within as long goes on doubling
START_SECONDS = 20  # for the task that was woken to begin its probe
PROBING_SECONDS = 1  # between the others' looks at how the probe went

_read = reader(Outage, "outage")


class Standing(NamedTuple):
    """How one task stands with one provider."""

    may_wait: bool
    outage: Outage | None

    @property
    def must_wait(self) -> bool:
        return self.outage is not None and (self.may_wait or self.outage.is_stated)


async def standing(tx: Tx, claim: Claim, provider: str) -> Standing:
    sql = "SELECT r.queue, r.state, o.body FROM runs r LEFT JOIN outages o ON o.provider = $2 WHERE r.id = $1"
    if (row := await tx.one(sql, claim.run, provider)) is None:
        return Standing(False, None)
    may_wait, outage = _may_wait(row[0], read_run_state(row[1])), _outage(row[2])
    return Standing(may_wait, None if outage.is_over else outage)


async def take_probe(tx: Tx, claim: Claim, provider: str, seconds: float) -> bool:
    """Whether it is this task's turn to try the provider. It keeps the turn for `seconds`."""
    async with fenced(tx, claim) as (run, task):
        outage, name = await _locked(tx, provider), _name(run, task)
        if outage.is_over:
            return True
        # A person who starts or continues a run may have mended what the provider complained of.
        is_due = outage.until <= tx.now or outage.seen < run.state.begun
        if outage.prober != name and (outage.probe_ends > tx.now or not is_due):
            return False
        outage.prober, outage.probe_ends = name, tx.now + seconds
        await _save(tx, provider, outage)
        return True


async def end(tx: Tx, provider: str) -> None:
    """The provider answers again."""
    if not (outage := await _locked(tx, provider)).is_over:
        await _save(tx, provider, Outage(seen=tx.now, waits=outage.waits, is_over=True))


async def report(tx: Tx, claim: Claim, provider: str, reason: str, reset: float | None, first_seconds: float) -> bool:
    """Record that a call failed, and in how many seconds the provider says to return. False if the run may not wait."""
    async with fenced(tx, claim) as (run, task):
        may_wait = reset is not None or _may_wait(run.row.queue, run.state)
        if not may_wait and (await _locked(tx, provider)).prober != _name(run, task):
            return False
        await tx.execute("INSERT INTO outages (provider, body) VALUES ($1, '') ON CONFLICT DO NOTHING", provider)
        outage = await _locked(tx, provider)
        is_covered = not outage.is_over and max(outage.until, outage.probe_ends) > tx.now
        if outage.prober == _name(run, task) or not is_covered or (reset and tx.now + reset > outage.until):
            waits = outage.waits if tx.now < max(outage.seen, outage.until, outage.probe_ends) + MOST_SECONDS else 0
            pause = min(first_seconds * 2 ** min(waits, 20), MOST_SECONDS)
            until = tx.now + (pause if reset is None else max(reset, min(pause, reset + START_SECONDS), first_seconds))
            outage = Outage(reason, tx.now, until, is_stated=reset is not None, waits=waits + 1)
        outage.seen = tx.now
        await _save(tx, provider, outage)
        return may_wait


async def join(tx: Tx, claim: Claim, provider: str) -> Wait | None:
    """Have the task's next suspension wait for the provider. Returns the wait instead if it would outlast the run."""
    async with fenced(tx, claim) as (run, task):
        outage = await _locked(tx, provider)
        wait = Wait(provider, outage.reason or "the provider was down", _next_try(outage, tx.now))
        if _outlasts(run, wait.until):
            return wait
        task.state.wait = wait
        return None


async def suspend(run: LockedRun, task: TaskRow, wait: Wait) -> None:
    await run.move(task, "waiting", on="a time", reason=wait.reason, until=round(wait.until, 1))
    run.state.outage_waits += 1
    run.delay(task, 0)
    _postpone(run, task, wait)


async def wake(run: LockedRun, due: Iterable[TaskRow]) -> None:
    """Make tasks ready whose time has come. Of those that wait for a provider that is still down, only one."""
    waiting = defaultdict[str, list[TaskRow]](list)
    for task in due:
        if task.state.wait:
            waiting[task.state.wait.provider].append(task)
        else:
            await run.move(task, "ready")
    for provider in sorted(waiting):
        tasks, now, outage = waiting[provider], run.tx.now, await _locked(run.tx, provider)
        # A prober that never came back to say how it went holds nobody up.
        if outage.is_over or (outage.prober and outage.probe_ends <= now) or _outlasts(run, _next_try(outage, now)):
            woken, tasks = tasks, []
        elif outage.prober or outage.until > now:
            woken = []
        else:
            woken, tasks = tasks[:1], tasks[1:]
            outage.prober, outage.probe_ends = _name(run, woken[0]), now + START_SECONDS
            await _save(run.tx, provider, outage)
        for task in woken:
            await run.move(task, "ready")
        for task in tasks:
            _postpone(run, task, Wait(provider, outage.reason, _next_try(outage, now)))


async def halt(tx: Tx, claim: Claim, reason: str) -> None:
    """Start nothing more. The run fails once its running tasks have been handed back, so no paid reply is lost."""
    async with fenced(tx, claim) as (run, _):
        run.state.halted = run.state.halted or reason
        run.reschedule()


def _postpone(run: LockedRun, task: TaskRow, wait: Wait) -> None:
    task.state.wait = run.state.wait = wait
    task.retry_at = min(wait.until, run.tx.now + RECHECK_SECONDS)


def _may_wait(queue: str | None, state: RunState) -> bool:
    """Someone is watching a foreground run begin, and a provider that has never answered is usually a wrong address."""
    has_counts = any(usage.total_tokens > usage.unconfirmed_tokens for usage in state.usage.values())
    return queue is not None or state.replied or has_counts


def _next_try(outage: Outage, now: float) -> float:
    return now + PROBING_SECONDS if outage.probe_ends > now else max(outage.until, now)


def _outlasts(run: LockedRun, until: float) -> bool:
    return run.state.seconds + until - run.tx.now >= run.state.limits.timeout


def _name(run: LockedRun, task: TaskRow) -> str:
    return f"{run.id}/{task.name}"


def _outage(body: str | None) -> Outage:
    none = Outage(is_over=True)
    return or_else(_read, body, none) if body else none


async def _locked(tx: Tx, provider: str) -> Outage:
    row = await tx.one("SELECT body FROM outages WHERE provider = $1 FOR UPDATE", provider)
    outage = _outage(row[0] if row else None)
    if outage.prober and outage.probe_ends > tx.now + START_SECONDS and not await _is_running(tx, outage.prober):
        outage.probe_ends = 0  # it was cancelled, paused or killed during its probe
    return outage


async def _is_running(tx: Tx, prober: str) -> bool:
    sql = "SELECT 1 FROM tasks WHERE run = $1 AND name = $2 AND status = 'running'"
    return await tx.one(sql, *prober.split("/", 1)) is not None


async def _save(tx: Tx, provider: str, outage: Outage) -> None:
    await tx.execute("UPDATE outages SET body = $2 WHERE provider = $1", provider, to_json(outage))
