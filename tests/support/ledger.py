"""A store with a clock that tests set, and short ways to drive it."""

from relevo.domain.budget import Call, Quote
from relevo.domain.options import Options
from relevo.domain.plan import TaskSpec
from relevo.domain.results import WorkerInfo
from relevo.domain.runs import Outcome, Request
from relevo.ledger import claims, runs, steps, views
from relevo.ledger.rows import read_run_state

RUN, LEASE = "a1", 15


def spec(name, *needs, **fields):
    return TaskSpec(name=name, objective="Work.", depends_on=needs, **fields)


def worker(name="w", queue="default"):
    return WorkerInfo(name, (queue,), 8, LEASE)


def request(**options):
    return Request(text="Go.", workspace=None, options=Options(**options))


class Ledger:
    def __init__(self, store):
        self.store, self.write, self.read = store, store.write, store.read
        self.now = 1000.0
        store.clock = lambda: self.now

    async def create(self, *plan, run=RUN, session=None, key=None, detach=False, **options):
        return await self.write(runs.create, run, request(**options), plan, session=session, key=key, detach=detach)

    async def claim(self, most=100, *, by="w", run=RUN):
        return await self.write(claims.claim, run, worker(by), most)

    async def finish(self, claim, status="succeeded", **fields):
        await self.write(claims.finish, claim, Outcome(status, **{"report": "Done.", **fields}), 10)

    async def work(self, **endings):
        """Finish every task that comes up, with success unless told otherwise. Returns their names in order."""
        order = []
        while claimed := await self.claim(1):
            order.append(name := claimed[0].task)
            await self.finish(claimed[0], endings.get(name, "succeeded"))
        return order

    async def reserve(self, claim, tokens, step=None, *, hold=None, name="call"):
        """Ask for a call of `tokens`, half of them output that cannot shrink."""
        quote = Quote(Call("m", tokens // 2, tokens // 2, (1e-7, 3e-7)), tokens // 2, hold)
        return await self.write(steps.reserve, claim, step or steps.Step(), name, quote, True)

    async def result(self, run=RUN):
        return await self.read(views.result, run)

    async def statuses(self):
        return {task.name: task.status for task in (await self.result()).tasks}

    async def events(self, type=None):
        _, events = await self.read(views.progress, RUN, 0, 100_000)
        return [event for event in events if type in (None, event.type)]

    async def state(self, run=RUN):
        return read_run_state((await self.read(lambda tx: tx.one("SELECT state FROM runs WHERE id = $1", run)))[0])
