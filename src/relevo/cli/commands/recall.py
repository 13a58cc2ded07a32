"""`relevo recall`."""

from argparse import Namespace
from textwrap import indent

from relevo.api import Relevo
from relevo.cli.output.printing import say, say_json, warn


async def recall(arguments: Namespace) -> int:
    searching = arguments.text or not arguments.rebuild
    max_cost = arguments.max_cost
    async with Relevo(workspace=arguments.folder) as relevo:
        if arguments.rebuild:
            await relevo.rebuild_memory(max_cost=max_cost)
            warn("The index was made again from the ledger.")
        hits = await relevo.recall(arguments.text, limit=arguments.limit, max_cost=max_cost) if searching else []
    if arguments.json:
        say_json(hits)
    elif hits:
        say("\n\n".join(f"{hit.heading}\n{indent(hit.passage, '    ')}" for hit in hits))
    elif searching:
        warn(f"No run has ended in {relevo.workspace} yet. For another workspace, use -C DIR.")
    return 0
