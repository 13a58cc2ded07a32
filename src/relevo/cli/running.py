"""The commands that start, continue and steer a run."""

import sys
from argparse import Namespace

from relevo.api import Relevo, Run
from relevo.cli.arguments import options
from relevo.cli.printing import say, say_json, warn

EXIT = {"complete": 0, "queued": 0, "running": 0, "partial": 3, "waiting": 4, "paused": 130}


async def run(arguments: Namespace) -> int:
    text = sys.stdin.read() if arguments.text == "-" else arguments.text
    async with Relevo(workspace=arguments.folder, **options(arguments)) as relevo:
        given = {name: getattr(arguments, name) for name in ("plan", "session", "key", "detach")}
        return await _deliver(await relevo.start(text, **given), arguments)


async def resume(arguments: Namespace) -> int:
    async with Relevo(workspace=arguments.folder) as relevo:
        found = await relevo.get(arguments.run)
        return await _deliver(await found.resume(detach=arguments.detach, **options(arguments)), arguments)


async def retry(arguments: Namespace) -> int:
    async with Relevo(workspace=arguments.folder) as relevo:
        found = await relevo.get(arguments.run)
        return await _deliver(
            await found.retry(arguments.task, detach=arguments.detach, **options(arguments)), arguments
        )


async def answer(arguments: Namespace) -> int:
    async with Relevo(workspace=arguments.folder) as relevo:
        return await _deliver(
            await relevo.answer(arguments.question, arguments.text, detach=arguments.detach), arguments
        )


async def wait(arguments: Namespace) -> int:
    async with Relevo(workspace=arguments.folder) as relevo:
        return await _deliver(await relevo.get(arguments.run), arguments)


async def tell(arguments: Namespace) -> int:
    async with Relevo(workspace=arguments.folder) as relevo:
        await (await relevo.get(arguments.run)).tell(arguments.text, arguments.task)
    return 0


async def cancel(arguments: Namespace) -> int:
    async with Relevo(workspace=arguments.folder) as relevo:
        await (await relevo.get(arguments.run)).cancel(arguments.task)
    return 0


async def _deliver(run: Run, arguments: Namespace) -> int:
    result = await (run.show() if getattr(arguments, "detach", False) else run.result())
    if arguments.json:
        say_json(result)
    else:
        say("\n".join([result.answer, *(f"- {gap.task}: {gap.reason}" for gap in result.gaps)]))
    if result.error:
        warn(result.error)
    return EXIT.get(result.status, 1)
