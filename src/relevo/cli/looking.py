"""The commands that only read."""

from argparse import Namespace

from relevo.api import Relevo
from relevo.cli.printing import say_json


async def show(arguments: Namespace) -> int:
    async with Relevo(workspace=arguments.folder) as relevo:
        say_json(await (await relevo.get(arguments.run)).show())
    return 0


async def runs(arguments: Namespace) -> int:
    async with Relevo(workspace=arguments.folder) as relevo:
        say_json(await relevo.runs(dead=arguments.dead))
    return 0


async def events(arguments: Namespace) -> int:
    async with Relevo(workspace=arguments.folder) as relevo:
        async for event in (await relevo.get(arguments.run)).events(follow=arguments.follow):
            say_json(event)
    return 0
