import asyncio
import threading

import pytest

from relevo.domain.threads import in_thread


async def test_cancellations_wait_for_the_thread():
    began, release = threading.Event(), threading.Event()
    task = asyncio.create_task(in_thread(lambda: (began.set(), release.wait(10))))
    await asyncio.to_thread(began.wait)
    for _ in range(2):
        task.cancel()
        await asyncio.sleep(0.01)
    assert not task.done()
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await task
