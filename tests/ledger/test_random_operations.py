"""People and workers act on a run in any order. The lifecycle has a way for each act, and the sums stay right."""

import random
from collections import Counter
from contextlib import suppress

import pytest
from support.ledger import LEASE, RUN, spec

from relevo.domain.budget import Amount
from relevo.domain.errors import LeaseLost, UsageError
from relevo.domain.lifecycle import RUN_ENDED, TASK_MISSING
from relevo.domain.plan import ROOT
from relevo.ledger import claims, delegation, questions, runs, steps

STEPS = 120


class Play:
    def __init__(self, ledger, seed):
        self.ledger, self.dice, self.claims = ledger, random.Random(seed), []

    def specs(self, names):
        dice = self.dice
        return [
            spec(name, *dice.sample(names[:index], min(index, dice.randrange(3))), critical=dice.random() < 0.1)
            for index, name in enumerate(names)
        ]

    async def work(self):
        ledger, dice = self.ledger, self.dice
        self.claims += await ledger.claim(dice.randint(1, 3))
        if not self.claims:
            return
        claim = self.claims.pop(dice.randrange(len(self.claims)))
        await ledger.reserve(claim, 100, name=dice.choice("ab"), hold=Amount(10))
        match dice.randrange(7):
            case 0 | 1:
                await ledger.finish(claim, dice.choice(["succeeded", "partial", "failed"]))
            case 2:
                await ledger.finish(claim, "failed", feedback="Again.")
            case 3:
                await ledger.write(questions.ask, claim, f"call {claim.number}", "Which?", ())
                await ledger.write(claims.suspend, claim)
            case 4:
                await ledger.write(claims.hand_back, RUN, claim.task, claim.number, lost=dice.random() < 0.5)
            case 5 if claim.task == ROOT:
                again = [name for name, status in (await ledger.statuses()).items() if status in TASK_MISSING]
                specs = self.specs([*again[:2], f"new-{claim.number}"])
                await ledger.write(delegation.delegate, claim, "batch", specs, Amount(10), Amount(10))
                await ledger.write(claims.suspend, claim)
            case _:
                await ledger.write(steps.record, claim, steps.Step(settled=["a"], notes_read=len(claim.notes)))
                self.claims.append(claim)

    async def steer(self):
        ledger, dice = self.ledger, self.dice
        task = dice.choice([None, *await ledger.statuses()])
        match dice.randrange(8):
            case 0:
                await ledger.write(runs.cancel, RUN, task)
            case 1:
                await ledger.write(runs.pause, RUN)
            case 2:
                await ledger.write(runs.tell, RUN, "Mind.", task or ROOT)
            case 3:
                ledger.now += LEASE * 5
                await ledger.write(claims.expire, RUN, "w", True)
            case 4:
                await self.answer()
            case 5:
                await ledger.write(runs.reopen, RUN)
            case _:
                await ledger.write(runs.reopen, RUN, retry=True, task=dice.choice([None, task]))

    async def answer(self):
        for question in await self.ledger.read(questions.unanswered):
            await self.ledger.write(questions.answer, question, "That.")


@pytest.mark.parametrize("seed", range(3))
async def test_a_run_can_be_finished_whatever_was_done_to_it(ledger, seed):
    play = Play(ledger, seed)
    await ledger.create(*play.specs(["a", "b", "c", "d"]), concurrency=2)
    for _ in range(STEPS):
        with suppress(LeaseLost, UsageError):
            await (play.work() if play.dice.random() < 0.6 else play.steer())
        assert +Counter((await ledger.state()).counts) >= Counter((await ledger.statuses()).values())

    await ledger.write(claims.expire, RUN, "w", True)
    await ledger.write(runs.reopen, RUN)
    await play.answer()
    ledger.now += 1000
    for _ in range(STEPS):
        for claim in await ledger.claim():
            await ledger.finish(claim)
    state = await ledger.state()
    assert (await ledger.result()).status in RUN_ENDED
    assert (state.unfinished, state.slots, state.delayed, state.in_flight.tokens) == (0, 0, 0, 0)
    assert state.held.tokens == pytest.approx(0, abs=1e-6)
