"""Real processes, killed after each commit in turn, and at random under random faults."""

import asyncio
import signal
import sys
from collections import Counter
from itertools import count
from pathlib import Path
from random import Random

import pytest
from support.provider import Answer, Provider, call, calls
from support.site import Site, delegate, task

from relevo.domain.errors import NotFoundError
from relevo.domain.messages import Reply

DYING = Path(__file__).parents[1] / "support" / "dying.py"
LANES = 4


async def die_at(site, commit, *arguments):
    """Whether the process got as far as that commit."""
    process = site.spawn(*arguments, program=(sys.executable, "-P", DYING, str(commit)))
    _, errors = await asyncio.to_thread(process.communicate)
    assert "Traceback" not in errors, errors
    return process.returncode == -signal.SIGKILL


def append(word):
    return "shell", {"command": f"echo {word} >> effects"}


def look_first(word, then):
    """A careful model: told that the outcome is unknown, it repeats the call only in a way that is safe."""
    careful = call("shell", command=f"grep -qx {word} effects || echo {word} >> effects")
    return lambda request: careful if "unknown" in request.results[-1] else then


@pytest.mark.parametrize("lane", range(LANES))
async def test_a_crash_after_any_commit_resumes_to_the_same_result(tmp_path, warmth, lane):
    for commit in count(1 + lane, LANES):
        (folder := tmp_path / str(commit)).mkdir()
        with Provider() as provider, warmth.give(Site(folder, provider)) as site:
            site.write("a.txt", "text")
            site.configure('[models."openai/scripted"]\ninput_price = 1\noutput_price = 1\ncontext_window = 99000')
            plan = delegate(task("read"), task("write", "developer", depends_on=["read"], check="grep sub effects"))
            provider.on("[root]", plan, calls(append("root")), look_first("root", "The answer."), "The answer.")
            provider.on("[read]", calls(("read_file", {"path": "a.txt"}), ("list_files", {})), "Read.")
            provider.on("[write]", calls(append("sub")), look_first("sub", "Wrote."), "Wrote.")
            if not await die_at(site, commit, "run", "[root]"):
                assert commit > 20
                return
            async with site.relevo() as relevo:
                try:
                    run = await relevo.get("last")
                except NotFoundError:
                    run = await relevo.start("[root]")
                names = ["root", *(each.name for each in (await run.show()).tasks)]
                kept = {name: sum(isinstance(each, Reply) for each in await run.transcript(name)) for name in names}
                before = len(provider.requests)
                result = await (await run.resume()).result()

            assert (result.status, result.answer) == ("complete", "The answer."), commit
            assert [each.summary for each in result.tasks] == ["Read.", "Wrote."], commit
            assert site.read("effects") == "sub\nroot\n", commit
            assert all(each.turn >= kept.get(each.marker[1:-1], 0) for each in provider.requests[before:]), commit
            assert set(Counter((each.marker, each.turn) for each in provider.requests).values()) == {1}, commit
            assert result.usage.total_tokens >= provider.billed and not provider.refused, commit


@pytest.mark.parametrize("seed", range(12))
async def test_the_ceiling_holds_under_random_sizes_faults_and_crashes(site, provider, seed):
    random = Random(seed)
    provider.bytes_per_token = random.choice([1, 1.5, 4])
    tokens, money = random.randrange(30_000, 300_000), random.uniform(0.05, 1)
    window = random.choice([30_000, 200_000])
    site.configure(f'[models."openai/scripted"]\ninput_price = 3\noutput_price = 15\ncontext_window = {window}')
    site.env["RELEVO_MODEL_RETRIES"] = "1"
    for number in range(30):
        site.write(f"{number}.txt", "some words\n" * random.randrange(1, 2500))

    def wild(request):
        dice = Random(f"{seed} {request.number}")
        faults = [{"drop": True}, {"no_usage": True}, {"fill_output": True}, {"status": 400}, {"cut": True}]
        reads = [("read_file", {"path": f"{dice.randrange(30)}.txt"}) for _ in range(dice.choice([0, 1, 1, 1, 1, 3]))]
        return Answer("Words. " * dice.choice([1, 5, 1500]), reads, **dice.choice(faults + [{}] * 15))

    provider.on("[root]", delegate(*(task(f"t{n}") for n in range(random.randint(1, 6)))), wild)
    provider.on("", wild)
    limits = "--max-tokens", str(tokens), "--max-cost", str(money), "--concurrency", str(random.randint(1, 6))
    await die_at(site, random.randrange(4, 20), "run", "[root]", *limits)
    await die_at(site, random.randrange(1, 20), "resume", "last")
    async with site.relevo() as relevo:
        result = await (await (await relevo.get("last")).retry()).result()
    cost = sum(3 * each.input_tokens + 15 * each.output_tokens for each in provider.requests) / 1e6
    assert provider.billed <= result.usage.total_tokens <= tokens
    assert cost - 1e-9 <= result.usage.cost_usd <= money
    assert result.answer and (result.status == "complete") == (not result.gaps)
