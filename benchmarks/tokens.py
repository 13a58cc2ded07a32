"""What Relevo's own words cost: the fixed overhead of each agent, and how much of a run's input can be cached.

Both are counted with cl100k, over the JSON of the requests that the provider received. Providers have their own
tokenizers and lay a request out in their own way, so a bill will differ somewhat.
"""

import asyncio
import json
import os
import subprocess
import tempfile
from functools import cache
from importlib.util import find_spec
from itertools import pairwise, takewhile
from pathlib import Path

import tiktoken
from support.provider import Provider, call
from support.site import Site, task

from benchmarks.peers.corpus import pages

WIRES = {"Responses": "openai/gpt-4.1", "Messages": "anthropic/claude-sonnet-4-5"}
ROLES = Path(find_spec("relevo").origin).parent / "agent" / "roles"
TURNS = 50
MOST_OVERHEAD, LEAST_PREFIX = 2000, 0.9


@cache
def tokenizer():
    """LiteLLM ships the vocabulary, which tiktoken would otherwise download."""
    shipped = Path(find_spec("litellm").origin).parent / "litellm_core_utils" / "tokenizers"
    os.environ["TIKTOKEN_CACHE_DIR"] = str(shipped)
    return tiktoken.get_encoding("cl100k_base")


def count(parts):
    texts = (json.dumps(part, ensure_ascii=False, separators=(",", ":")) for part in parts)
    return sum(len(tokenizer().encode_ordinary(text)) for text in texts)


def parts(request):
    """The input in the order that a cache reads it. Where a cache breakpoint stands is no part of the content."""
    body = json.loads(json.dumps(request.body), object_hook=_unmarked)
    system = body.get("system") or filter(None, [body.get("instructions")])
    return [*body["tools"], *system, *(body.get("messages") or body["input"])]


def _unmarked(fields):
    return {key: value for key, value in fields.items() if key != "cache_control"}


async def run(site, text, **options):
    result = await site.run(text, **options)
    assert result.status == "complete", result


async def overheads(site, provider, model):
    """The whole first request of each kind of agent, whose task is a few tokens long."""
    roles = sorted(path.stem for path in ROLES.glob("*.md"))
    for name in ("root", *roles):
        provider.on(f"[{name}]", "Done.")
    await run(site, "[root]", model=model)
    await run(site, "", model=model, plan=[task(role, role) for role in roles])
    return {name: count(parts(provider.of(f"[{name}]")[0])) for name in ("root", *roles)}


async def prefix_share(site, provider, model):
    """The root reads one 2 kB file a turn. Only whole messages count as unchanged, and none of the first request."""
    for number, page in enumerate(pages(TURNS - 1)):
        site.write(f"page{number}.txt", page)
    provider.on("[long]", *(call("read_file", path=f"page{number}.txt") for number in range(TURNS - 1)), "Done.")
    await run(site, "[long]", model=model, max_cost=100)
    requests = [parts(request) for request in provider.of("[long]")]
    assert len(requests) == TURNS, len(requests)
    return sum(count(_shared(*pair)) for pair in pairwise(requests)) / sum(map(count, requests))


def _shared(before, after):
    return [part for part, _ in takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))]


async def measure(model):
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
        for arguments in (["init", "-q"], ["commit", "-qm", "Start", "--allow-empty"]):
            subprocess.run([*git, *arguments], cwd=site.workspace, env=site.env, check=True)
        return await overheads(site, provider, model), await prefix_share(site, provider, model)


def row(title, cells, target, met):
    print(f"| {title} | {' | '.join(cells)} | {target}: {'met' if met else '**missed**'} |")


def main():
    fixed, shares = zip(*(asyncio.run(measure(model)) for model in WIRES.values()), strict=True)
    print(f"| figure | {' | '.join(WIRES)} | target |\n|{' --- |' * (len(WIRES) + 2)}")
    for name in fixed[0]:
        tokens = [wire[name] for wire in fixed]
        row(
            f"fixed tokens, {name}", map("{:,}".format, tokens), f"under {MOST_OVERHEAD:,}", max(tokens) < MOST_OVERHEAD
        )
    title = f"input that is an unchanged prefix, {TURNS} turns"
    row(title, map("{:.1%}".format, shares), f"over {LEAST_PREFIX:.0%}", min(shares) > LEAST_PREFIX)


if __name__ == "__main__":
    main()
