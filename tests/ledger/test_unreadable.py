from support.ledger import RUN, spec

from relevo.ledger import claims


async def test_a_killed_task_that_cannot_be_read_gives_up_its_slot(ledger):
    await ledger.create(spec("bad"), spec("good"), concurrency=1)
    await ledger.claim()
    await ledger.write(lambda tx: tx.execute("UPDATE tasks SET state = '[' WHERE name = 'bad'"))
    await ledger.write(claims.expire, RUN, "w", True)
    assert await ledger.claim() == []  # which fails it
    await ledger.work()
    assert await ledger.statuses() == {"bad": "failed", "good": "succeeded"}
