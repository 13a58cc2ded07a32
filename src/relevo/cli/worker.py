"""`relevo worker`."""

import asyncio
import signal
from argparse import Namespace

from relevo.api import Relevo


async def worker(arguments: Namespace) -> int:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with Relevo(workspace=arguments.folder) as relevo:
        serving = await relevo.worker(slots=arguments.slots, queues=arguments.queues or ["default"])
        await stop.wait()
        await serving.let_go()
    return 0
