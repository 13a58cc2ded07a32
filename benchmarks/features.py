"""Each feature through the CLI, Python and HTTP, on both stores, small and large: python -m benchmarks.features [NAME…]

A figure is the median of three tries, or of those that began within a second. It is the whole wait, with the
scripted provider's time and the CLI's start-up. Each result is checked.
"""

import argparse
import asyncio
import base64
import json
import os
import sqlite3
import statistics
import tempfile
import time
from contextlib import asynccontextmanager, closing
from datetime import date, timedelta
from functools import partial
from itertools import count
from pathlib import Path

import msgspec
from support.media import pdf
from support.postgres import postgres_server
from support.provider import Answer, Provider, call
from support.repos import commit
from support.server import TOKEN, Client, spawn_server
from support.site import Site, task

from relevo import UsageError
from relevo.ledger.rows import Tally
from relevo.testing import ScriptedModel

REPEATS, ENOUGH_SECONDS, MOST_SECONDS = 3, 1, 1800
TEXT = "[root] Do the job."
REQUEST = "find out why the invoice export drops the last row of each page, fix it, and add a test that shows it. " * 2
DAYS, MODELS, BUDGETS, DOLLARS = 365, 5, 10, 0.25
ROOMY = {"max_turns": 5000, "max_tokens": 10**10}


def aging(run, size, whole):
    """SQL for copies of a finished run, 30 s apart and over a month old. One in a thousand has failed.

    Unless `whole`, only those that a list will show get the rows that are read by a run's id alone.
    """
    copied = f"FROM copies, {{}} WHERE {{}} = '{run}'".format
    shown = "" if whole else f" AND (n % 1000 = 0 OR n > {size} - 100)"
    return f"""
        CREATE TEMPORARY TABLE copies AS
          WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < {size})
          SELECT n, (10000000000 + n) || 'f' AS copy, 30 * ({size} - n + 100000) AS age FROM counted;
        INSERT INTO runs (id, session, workspace, created, status, ended, tidied, state)
          SELECT copy, copy, workspace, created - age, CASE WHEN n % 1000 = 0 THEN 'failed' ELSE status END,
            ended - age, ended - age, state {copied("runs", "id")};
        INSERT INTO run_words (run, workspace, created, words)
          SELECT copy, workspace, created - age, copy || substr(words, 13) {copied("run_words", "run")};
        INSERT INTO sessions (id) SELECT copy {copied("runs", "id")}{shown};
        INSERT INTO requests SELECT copy, fingerprint, body {copied("requests", "run")}{shown};
        INSERT INTO tasks (run, name, position, priority, status, claim, state, spec, outcome)
          SELECT copy, name, 0, 0, status, claim, state, spec, outcome {copied("tasks", "run")}{shown};
        INSERT INTO events SELECT copy, seq, body {copied("events", "run")}{shown};
        INSERT INTO messages SELECT copy, task, position, body {copied("messages", "run")}{shown};
    """


def year_of_totals(workspace):
    rows = (
        f"('{date.today() - timedelta(day + 2)}', 'budget-{budget}', 'model-{model}')"
        for day in range(DAYS)
        for budget in range(BUDGETS)
        for model in range(MODELS)
    )
    return (
        f"INSERT INTO totals (day, budget, model, workspace, {', '.join(Tally._fields)})"
        f" SELECT *, '{workspace}', {', '.join(map(str, Tally(DOLLARS, 1000, model_calls=1)))}"
        f" FROM (VALUES {', '.join(rows)}) AS year;"
    )


class Ways:
    """The three ways in, to one ledger and one workspace. Each gives its result as the JSON that they share."""

    def __init__(self, site, provider, relevo):
        self.site, self.provider, self.relevo = site, provider, relevo

    async def cli(self, *arguments, status=0):
        process = self.site.spawn(*map(str, arguments), "--json")
        printed, warned = await asyncio.to_thread(process.communicate, timeout=MOST_SECONDS)
        assert process.returncode == status, warned
        return json.loads(printed) if printed else warned

    @asynccontextmanager
    async def http(self):
        process, link = spawn_server(self.site, *flags(ROOMY))
        async with Client(link.rstrip("/")) as client:
            client.timeout = MOST_SECONDS
            yield client
        process.terminate()
        await asyncio.to_thread(process.wait)

    async def time_runs(self, check, text=TEXT, plan=None, attach=None, python=None):
        """A whole run, from asking to its result."""
        more, body = flags(ROOMY), {"task": text}
        if plan:
            more += ["--plan", self.site.write("plan.json", json.dumps({"tasks": plan}))]
            body["plan"] = plan
        if attach:
            more += ["--attach", attach]
            body["attach"] = [{"name": attach.name, "data": base64.b64encode(attach.read_bytes()).decode()}]
        python = python or partial(self.relevo.run, text, plan=plan, attach=attach or (), **ROOMY)
        times = [await timed(lambda: self.cli("run", text, *more), check), await timed(python, check)]
        async with self.http() as client:
            return [*times, await timed(lambda: ended(client, client.do("/sessions", 202, **body)), check)]

    async def old_runs(self, size, *, whole):
        self.provider.on("", "Done.")
        run = (await self.relevo.run(f"[root] {REQUEST}")).run_id
        await self.sql(aging(run, size, whole))
        return run

    async def sql(self, script):
        if url := self.site.env.get("RELEVO_DATABASE_URL"):
            import asyncpg

            connection = await asyncpg.connect(url, server_settings={"search_path": "relevo"})
            await connection.execute(script)
            await connection.execute("VACUUM ANALYZE")  # as autovacuum would have, while they came in
            await connection.execute("CHECKPOINT")
            await connection.close()
        else:
            with closing(sqlite3.connect(self.site.home / "ledger.sqlite", timeout=60)) as database:
                database.executescript(f"PRAGMA cache_size = -200000; BEGIN IMMEDIATE; {script} COMMIT;")


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", str(value))]


async def timed(action, check, repeats=REPEATS):
    times = []
    while len(times) < repeats and sum(times) < ENOUGH_SECONDS:
        began = time.perf_counter()
        result = await action()
        times.append(time.perf_counter() - began)
        assert check(msgspec.to_builtins(result)), str(result)[:2000]
    return statistics.median(times)


async def ended(client, posting):
    result = await posting
    async with client.socket(result["run_id"], f"after={result['last_event']}&text=true") as socket:
        async for _ in socket:
            pass
    return await client.json(f"/runs/{result['run_id']}")


def answers(*words):
    return lambda result: result["status"] == "complete" and all(each in result["answer"] for each in words)


async def history(ways, size):
    run = await ways.relevo.get(await ways.old_runs(size, whole=False))
    await ways.sql(year_of_totals(ways.site.workspace))
    spent, failed = DAYS * BUDGETS * MODELS * DOLLARS, min(20, size // 1000)
    copies = [f"{10**10 + n}f" for n in range(size, size - 19, -1)]
    oldest = "10000001000f" if failed else copies[0]

    def lists(label, check, **wanted):
        query = "&".join(f"{name}={value}" for name, value in wanted.items())
        python = {"statuses": [wanted["status"]]} if "status" in wanted else {}
        python |= {name: value for name, value in wanted.items() if name != "status"}
        return label, check, ["list", *flags(wanted)], partial(ways.relevo.runs, **python), f"/runs?{query}"

    def are(*ids):
        return lambda found: [each["run_id"] for each in found] == list(ids)

    def adds_up(found):
        return sum(each["cost_usd"] or 0 for each in found) == spent

    reads = [
        lists("`list`", are(run.id, *copies)),
        ("`show`", answers("Done."), ["show", run.id[:9]], run.show, f"/runs/{run.id}"),
        lists(
            "`list --status failed`",
            lambda found: [each["status"] for each in found] == ["failed"] * failed,
            status="failed",
        ),
        lists("a search for a word that all have", are(run.id, *copies), search="Invoice"),
        lists("a search that finds one old run", are(oldest), search=f"invoice {oldest}"),
        lists("a search that finds nothing", are(), search="nowhere"),
        ("`cost` of a year", adds_up, ["cost"], ways.relevo.cost, "/cost"),
        ("`/totals`", lambda sums: sum(sums["runs"].values()) == size + 1, None, None, "/totals"),
    ]
    async with ways.http() as client:
        for label, check, arguments, python, path in reads:
            ways_in = arguments and partial(ways.cli, *arguments), python, partial(client.json, path)
            yield f"{label}, among {size:,} runs", [way and await timed(way, check) for way in ways_in]

        async def scrape():
            return (await client.get("/metrics")).text

        first = await timed(scrape, lambda text: 'relevo_model_calls_total{model="openai/scripted"}' in text, 1)
        yield f"the first `/metrics`, among {size:,} runs", [None, None, first]


async def gc(ways, size):
    times = []
    for collect in (lambda: ways.cli("gc"), ways.relevo.gc):
        await ways.old_runs(size, whole=True)
        times.append(await timed(collect, bool, 1))
        assert len(await ways.relevo.runs()) == len(times)
    yield f"`gc` of {size:,} runs", [*times, None]


async def resume(ways, size):
    ways.site.write("notes.txt", "".join(f"Line {n} of the notes.\n" for n in range(size * 2 + 100)))
    ways.provider.on("The agent's task:", "Notes so far.")
    ways.provider.on("", lambda request: call("read_file", path="notes.txt", offset=request.number + 1, limit=40))
    run = await ways.relevo.start(TEXT, max_turns=size, max_tokens=10**9)
    calls = [(await run.result()).usage.model_calls]
    assert calls[0] > size
    turns = count(size + 2, 2)

    def went_on(result):
        calls.append(result["usage"]["model_calls"])
        return result["status"] == "partial" and calls[-1] > calls[-2]

    async def python():
        return await (await run.resume(max_turns=next(turns))).result()

    cli = await timed(lambda: ways.cli("resume", run.id, "--max-turns", next(turns), status=3), went_on)
    times = [cli, await timed(python, went_on)]
    async with ways.http() as client:
        path = f"/runs/{run.id}/resume"
        times.append(await timed(lambda: ended(client, client.do(path, max_turns=next(turns))), went_on))
    yield f"`resume` after {size:,} turns, for two more", times


async def files(ways, size):
    lines = "".join(f"def handler_{n}(request):\n    return respond(request, {n})\n" for n in range(20))
    commit(ways.site, {f"src/p{n % 200}/m{n}.py": f"{lines}# module {n}\n" for n in range(size)})
    ways.provider.on("", call("search", pattern="module 77$"), lambda request: request.results[0])
    yield f"a run with one `search` of {size:,} files", await ways.time_runs(answers("m77.py"))


async def stream(ways, size):
    chunks = [{"choices": [{"delta": {"content": f"word {n} "}}]} for n in range(size)]
    end = {
        "choices": [{"delta": {}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 9, "completion_tokens": size},
    }
    ways.provider.on("", Answer(events=[*chunks, end]))
    yield f"a run with a reply of {size:,} chunks", await ways.time_runs(answers("word 0 ", f"word {size - 1}"))


async def flows(ways, size):
    for n in range(size):
        flow = f"when: {{keywords: [word{n}]}}\nsteps:\n  - {{instructions: Rule {n}., tools: [read_file, search]}}\n"
        ways.site.write(f".relevo/flows/flow{n}.yaml", flow)
    ways.provider.on("", lambda request: "Told." if "Rule 1." in request.text else "Not told.")
    yield f"a run among {size:,} flows", await ways.time_runs(answers("Told."), f"{TEXT} word1")


async def skills(ways, size):
    for n in range(size):
        head = f"---\nname: skill-{n}\ndescription: Use this for job {n}, when {REQUEST}\n---\n"
        ways.site.write(f".claude/skills/skill-{n}/SKILL.md", head + f"Step {n} of the job.\n" * 200)
    read = call("read_file", path=f".claude/skills/skill-{size - 1}/SKILL.md")
    told = ".claude/skills/skill-0/" if size < 100 else f"All {size:,} in full"
    ways.provider.on("", read, lambda request: request.results[0][-200:] if told in request.system else "Not told.")
    yield f"a run that reads one of {size:,} skills", await ways.time_runs(answers(f"Step {size - 1} "))


async def pdfs(ways, size):
    ways.site.configure('[models."openai/scripted"]\ncontext_window = 1_000_000')
    pages = [f"This is page {n + 1}.\n" + f"{REQUEST[:90]}\n" * 20 for n in range(size)]
    for kind, drawn in ("text and charts", range(1, size + 1)), ("text", ()):
        file = ways.site.write("report.pdf", pdf(*pages, drawn=drawn))
        if size > 100:
            yield f"refusing an attached PDF of {size:,} pages", await refusals(ways, file)
            break
        ways.provider.on("", lambda request: f"{len(request.images)} images. {request.prompt[-2000:]}")
        check = answers(f"{len(drawn)} images.", f"This is page {size}.")
        yield f"a run with an attached PDF of {size:,} pages of {kind}", await ways.time_runs(check, attach=file)
    file = ways.site.write("report.pdf", pdf(*pages, drawn=range(1, size + 1)))
    ways.provider.on("", call("read_file", path=file.name, offset=size - 9), lambda request: request.results[0][:3000])
    check = answers(f"This is page {size - 9}.")
    yield f"a run that reads the last 10 pages of a PDF of {size:,}, with charts", await ways.time_runs(check)


async def refusals(ways, file):
    async def python():
        try:
            return await ways.relevo.run(TEXT, attach=file)
        except UsageError as error:
            return str(error)

    def says_why(text):
        return "pages, and the most is 100" in str(text)

    cli = await timed(lambda: ways.cli("run", TEXT, "--attach", file, status=2), says_why)
    times = [cli, await timed(python, says_why)]
    attach = [{"name": file.name, "data": base64.b64encode(file.read_bytes()).decode()}]
    async with ways.http() as client:
        return [*times, await timed(lambda: client.do("/sessions", 400, task=TEXT, attach=attach), says_why)]


async def plan(ways, size):
    ways.provider.on("", "Done.")

    def all_done(result):
        return [each["status"] for each in result["tasks"]] == ["succeeded"] * size

    yield f"a plan of {size:,} one-call tasks", await ways.time_runs(all_done, "", [task(f"t{n}") for n in range(size)])


async def mapping(ways, size):
    items, text = [f"ticket-{n}" for n in range(size)], "Classify <{item}>."

    def in_order(result):
        return [each["summary"] for each in result["tasks"]] == [f"Read {item}." for item in items]

    def reply(request):
        ways.provider.requests.clear()  # or they would fill the memory
        return f"Read {request.prompt.partition('Classify <')[2].partition('>')[0]}."

    ways.provider.on("", reply)
    for_each = [{"name": "item", "role": "researcher", "objective": text, "for_each": items}]
    times = await ways.time_runs(in_order, "", for_each, python=partial(ways.relevo.map, text, items, **ROOMY))
    yield f"`map` or `for_each` of {size:,} items", times


async def largest(ways, size):
    """The most tasks that a run may have. It is timed on SQLite alone, and without HTTP to a provider, to save time."""
    model, seconds = ScriptedModel(lambda request: model.requests.clear() or request.messages[0].text[:12]), None
    if "RELEVO_DATABASE_URL" not in ways.site.env:
        items = [f"ticket-{n:05}" for n in range(size)]
        async with ways.site.relevo(model=model) as relevo:
            seconds = await timed(lambda: relevo.map("{item}", items, **ROOMY), lambda done: done["output"] == items)
    yield f"`map` of {size:,} items with `ScriptedModel`, on SQLite", [None, seconds, None]


ROWS = {
    "history": (history, 100, 100_000, 1_000_000),
    "gc": (gc, 1000, 100_000),
    "resume": (resume, 20, 2000),
    "files": (files, 500, 50_000),
    "stream": (stream, 50, 500),
    "flows": (flows, 2, 200),
    "skills": (skills, 50, 500, 5000),
    "pdf": (pdfs, 10, 100, 1000),
    "plan": (plan, 10, 1000),
    "map": (mapping, 1000, 10_000),
    "largest": (largest, 100_000),
}


async def measure(feature, size, database_url):
    with tempfile.TemporaryDirectory() as folder, Provider() as provider, Site(Path(folder), provider) as site:
        site.env |= {"RELEVO_TOKEN": TOKEN} | ({"RELEVO_DATABASE_URL": database_url} if database_url else {})
        async with site.relevo() as relevo:
            return {label: times async for label, times in feature(Ways(site, provider, relevo), size)}


def chosen(given):
    name, _, size = given.partition(":")
    if name not in ROWS:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(ROWS)}")
    feature, *sizes = ROWS[name]
    return [(feature, each) for each in ([int(size)] if size else sizes)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=chosen, metavar="NAME[:SIZE]", help=", ".join(ROWS))
    parser.add_argument("--store", choices=("sqlite", "postgres"), help="only this one")
    arguments, began = parser.parse_args(), time.monotonic()
    stores = [arguments.store] if arguments.store else ["sqlite", "postgres"]
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}. Milliseconds on {' / '.join(stores)}.\n")
    print("| feature | CLI | Python | HTTP |\n| --- | --- | --- | --- |")
    with postgres_server(durable=True) as postgres:
        for feature, size in (row for rows in arguments.rows or map(chosen, ROWS) for row in rows):
            urls = [postgres.database() if store == "postgres" else None for store in stores]
            tables = [asyncio.run(measure(feature, size, url)) for url in urls]
            for label in tables[0]:
                ways = zip(*(table[label] for table in tables), strict=True)
                cells = (" / ".join(_shown(each) for each in way if each) for way in ways)
                print(f"| {label} | {' | '.join(cells)} |", flush=True)
    print(f"\nThat took {time.monotonic() - began:.0f} s.")


def _shown(seconds):
    return f"{seconds * 1000:,.{int(seconds < 0.01)}f}"


if __name__ == "__main__":
    main()
