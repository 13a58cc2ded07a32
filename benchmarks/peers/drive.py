"""One trial in a contestant's own process: `python -m benchmarks.peers.drive CONTESTANT ACTION ARGUMENTS_AS_JSON`.

A contestant's module gives `opened(tool)`, a context whose value has `run`, `resume` and `share_limit`.
"""

import asyncio
import json
import resource
import sys
import time
from importlib import import_module

from benchmarks.peers import work


async def first(contestant):
    return await contestant.run(str(time.time_ns()), work.prompt(0, 1))


async def timed(contestant, agents, turns, delay):
    await contestant.run("warm-up", work.prompt(0, 2))  # pays for imports that wait for the first call
    wall, cpu = time.perf_counter(), time.process_time()
    runs = (contestant.run(str(agent), work.prompt(agent, turns, delay=delay)) for agent in range(agents))
    answers = await asyncio.gather(*runs)
    return {"answers": answers, "wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


async def spend(contestant, agents, tokens):
    await contestant.share_limit([work.prompt(agent, 100, delay=0.05) for agent in range(agents)], tokens)


async def order(contestant, agents):
    await asyncio.gather(*(contestant.run(str(n), work.prompt(n, 2, tool="place_order")) for n in range(agents)))


async def recover(contestant, agents):
    return await asyncio.gather(*(contestant.resume(str(agent)) for agent in range(agents)))


async def crowd(contestant, agents, turns):
    answers = await contestant.serve([work.prompt(agent, turns, together=agents) for agent in range(agents)])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"answers": answers, "peak": peak}


ACTIONS = {action.__name__: action for action in (first, timed, spend, order, recover, crowd)}


async def main(name, action, arguments):
    tool = work.place_order if action in ("order", "recover") else work.read_page
    async with import_module(f"benchmarks.peers.with_{name}").opened(tool) as contestant:
        print(json.dumps(await ACTIONS[action](contestant, **json.loads(arguments))), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
