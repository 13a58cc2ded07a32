"""The real Claude Code and Codex under one ceiling: three tasks, $1, and a scripted provider that keeps its own books.

The time that the gateway adds is measured with Claude Code's own requests, sent through it and straight, in turn.
"""

import http.client
import json
import statistics
import tempfile
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from support import programs
from support.provider import Answer, Provider
from support.provider_requests import read_messages, read_responses
from support.site import Site, task, wait_until

from relevo.domain.usage import ModelFacts, Tokens
from relevo.models.prices import PriceList

LIMIT, KILLS, CALLS = 1, 2, 150
PROVIDERS = {"claude-code": "anthropic", "codex": "openai"}
MIDDLE = {"claude-code": "claude-sonnet-5-6", "codex": "gpt-6.2-sol"}  # one large call of Codex's default is over $1
LARGE = "word " * 120_000  # 150,000 tokens


@contextmanager
def staged():
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        programs.install(site, provider, retries=True)
        programs.commit_all(site)
        provider.pages["/v1/messages/count_tokens?beta=true"] = partial(count, read_messages)
        provider.pages["/v1/responses/input_tokens"] = partial(count, read_responses)
        yield site, provider


def count(read, body: dict) -> dict:
    """As the provider will bill it."""
    whole = body | {"stream": True, "max_tokens": 100} | ({"client_metadata": {}} if "input" in body else {})
    return {"input_tokens": read(json.dumps(whole).encode()).size // 4}


def measure(agent: str, scenario: str) -> list[dict]:
    calls = programs.runs(agent, "true").calls
    answer = {
        "ordinary replies": Answer("I will look further. " * 30, calls),
        "150,000-token contexts": Answer("I will look further.", calls),
        "replies that fill the cap": Answer("At length.", calls, fill_output=True),
        "streams that all break": Answer("At length.", fill_output=True, drop=True),
        "kill -9": Answer("I will look further. " * 30, calls, stall=0.3),
    }[scenario]
    large = {"objective": f"Do this part. {LARGE}", "model": MIDDLE[agent]} if "contexts" in scenario else {}
    with staged() as (site, provider):
        provider.on("Do this part", answer)
        (plan := site.folder / "plan.json").write_text(
            json.dumps({"tasks": [task(f"t{n}", "developer", agent=agent) | large for n in range(3)]})
        )
        # A call that a kill cuts is charged in full, so a modest cap leaves money for the run to go on after it.
        for model in ("anthropic/claude-opus-5-6", "openai/gpt-6.3-astra") if scenario == "kill -9" else ():
            site.configure(f'[models."{model}"]\nmax_output = 1000')
        process, kills = site.spawn("run", "--plan", plan, "--max-cost", str(LIMIT)), 0
        while scenario == "kill -9" and kills < KILLS:
            wait_until(lambda: not provider.active)  # a killed call, which the provider is still answering
            wait_until(lambda: provider.active or process.poll() is not None)  # noqa: B023
            if process.poll() is not None:
                break
            process.kill()
            process.wait()
            process, kills = site.spawn("resume", "last"), kills + 1
        process.communicate(timeout=600)
        result = site.json("show", "last")
    paid, ours = sum(_cost(agent, request) for request in provider.requests), result["usage"]["cost_usd"]
    name = f"{scenario}, {kills} times" if kills else scenario
    print(f"| {agent} | {name} | {len(provider.requests)} | ${paid:.3f} | ${ours:.3f} |", flush=True)
    assert provider.requests and paid <= ours + 1e-9 and ours <= LIMIT and result["status"] == "partial", result
    assert scenario != "ordinary replies" or paid >= 0.8 * LIMIT
    return [request.body for request in provider.requests]


def _cost(agent: str, request, prices=PriceList(None)) -> float:  # noqa: B008
    facts = ModelFacts(prices=prices[f"{PROVIDERS[agent]}/{request.model}"][1])
    return facts.cost(Tokens(request.input_tokens, request.output_tokens))


def added_time(body: dict) -> None:
    data = json.dumps(body).encode()
    with staged() as (site, provider):
        provider.on("Do this part", "Fine.")
        stand_in = programs.StandIn(site)
        site.spawn("run", "Do it.", "--agent", "claude-code", "--max-cost", "1000")
        url, token = stand_in.wait_for_start()
        times = {url: [], provider.url: []}
        with closing(_connect(url)) as through, closing(_connect(provider.url)) as straight:
            for _ in range(CALLS):
                for address, connection in (url, through), (provider.url, straight):
                    began = time.perf_counter()
                    connection.request("POST", "/v1/messages", data, {"x-relevo-token": token})
                    assert b"message_stop" in connection.getresponse().read()
                    times[address].append(time.perf_counter() - began)
                    time.sleep(0.01)  # as if for a tool
    through, straight = (statistics.quantiles(times[address], n=10) for address in (url, provider.url))
    median, fastest = ((through[tenth] - straight[tenth]) * 1000 for tenth in (4, 0))
    print(f"{len(data) // 1000} kB: the gateway adds {median:.1f} ms, and {fastest:.1f} ms at the fastest tenth")


def _connect(url: str) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(url.removeprefix("http://"))


if __name__ == "__main__":
    print("| program | scenario | calls | by the provider | by Relevo |\n| --- | --- | --- | --- | --- |")
    scenarios = "ordinary replies", "150,000-token contexts", "replies that fill the cap", "streams that all break"
    bodies = {(agent, each): measure(agent, each) for agent in PROVIDERS for each in (*scenarios, "kill -9")}
    for each in scenarios[:2]:
        added_time(bodies["claude-code", each][-1])
