import asyncio
from itertools import pairwise

import pytest
from support.provider import Answer, call
from support.repos import commit, git, shell, writer
from support.site import delegate, eventually, task, wait_until

from relevo.agent.probes import PROBE

LOOK = call("list_files")
BUSY = Answer(status=529)


class Weather:
    """Every call after the first gets `trouble`, until it is `over` or `probes` probes have had it."""

    def __init__(self, provider, trouble=BUSY, probes=None, after=1):
        self.provider, self.trouble, self.probes, self.after, self.over = provider, trouble, probes, after, False
        provider.on(PROBE, self("OK"))

    def __call__(self, answer):
        def reply(request):
            self.over |= self.probes is not None and len(self.provider.of(PROBE)) > self.probes
            return answer if self.over or request.number < self.after else self.trouble

        return reply


@pytest.fixture(autouse=True)
def no_retries(site):
    site.env["RELEVO_MODEL_RETRIES"] = "0"


async def test_one_probe_with_doubling_waits_stands_for_all_tasks_of_all_workers(fleet, provider):
    weather = Weather(provider, probes=4, after=0)
    provider.on("Do this part.", weather("Done."))
    async with fleet.relevo() as one, fleet.relevo() as other:
        plan = [task(f"t{n}") for n in range(6)]
        runs = [await one.start("", plan=plan, detach=True, concurrency=1) for _ in range(2)]
        workers = [await one.worker(slots=1), await other.worker(slots=1)]
        results = [await run.result() for run in runs]
        for worker in workers:
            await worker.close()
    assert {(each.status, each.attempts) for result in results for each in result.tasks} == {("succeeded", 1)}
    probes = provider.of(PROBE)
    assert len(probes) == 5 and max(each.size for each in probes) < 300
    assert len(provider.of("Do this part.")) <= 12 + 2, "only the calls that found the outage were refused"
    assert all(b.time - a.time >= least for (a, b), least in zip(pairwise(probes), (0.2, 0.4, 0.8, 1.6), strict=True))
    assert sum(result.usage.total_tokens for result in results) == provider.billed


async def test_nobody_waits_for_the_probe_of_a_task_that_was_cancelled(fleet, provider):
    provider.on(PROBE, lambda request: Answer("OK", delay=100 * (len(provider.of(PROBE)) == 1)))
    provider.on("[first]", LOOK, BUSY)
    provider.on("[second]", "Done.")
    async with fleet.relevo() as relevo, asyncio.timeout(40):
        first = await relevo.start("", plan=[task("first")])
        await eventually(lambda: provider.of(PROBE))
        second = await relevo.start("", plan=[task("second")], detach=True)
        worker = await relevo.worker(slots=1)
        await anext(event async for event in second.events() if event.detail.get("on") == "a time")
        await first.cancel()
        assert (await second.result()).status == "complete"
        await worker.close()


def test_a_wait_is_shown_and_survives_a_kill(site, provider):
    weather = Weather(provider)
    provider.on("[a]", weather(LOOK), weather("Done."))
    site.write("plan.json", '{"tasks": [{"name": "a", "role": "researcher", "objective": "[a]"}]}')
    site.env["RELEVO_RETRY_SECONDS"] = "1"
    process = site.spawn("run", "--plan", "plan.json")
    said = next(line for line in process.stderr if line.startswith("a: "))
    process.kill()
    assert "waiting until 20" in said and "529" in said
    shown = site.cli("show", "last").stdout
    assert "running" in shown and "Waiting until 20" in shown and "529" in shown
    weather.over = True
    result = site.json("resume", "last")
    assert (result["status"], result["tasks"][0]["attempts"]) == ("complete", 1)
    assert len(provider.of("[a]")) == 3


async def test_a_foreground_run_that_never_had_a_reply_fails(site, provider):
    site.env["RELEVO_MODEL_RETRIES"] = "1"
    provider.on("[root]", BUSY)
    result = await site.run()
    assert result.status == "failed" and "529" in result.error and len(provider.requests) == 2


async def test_a_named_reset_is_waited_for_even_with_no_reply_yet(site, provider):
    provider.on(
        "[root]", lambda request: "Done." if request.number else Answer(status=429, headers={"Retry-After": "1"})
    )
    assert (await site.run()).status == "complete"
    assert 1 <= provider.requests[1].time - provider.requests[0].time < 5


async def test_an_outage_that_outlasts_the_time_limit_ends_partial_and_resume_goes_on(site, provider):
    weather = Weather(provider)
    provider.on("[root]", LOOK, weather("Done."))
    async with site.relevo() as relevo:
        run = await relevo.start("[root]", timeout=3)
        result = await run.result()
        assert (result.status, result.gaps[0].cause) == ("partial", "outage") and "529" in result.gaps[0].reason
        weather.over = True
        result = await (await run.resume(timeout=60)).result()
    assert result.answer == "Done." and [each.turn for each in provider.of("[root]")] == [0, 1, 1]


async def test_a_new_run_tries_a_provider_at_once_whatever_it_told_an_earlier_one(site, provider):
    weather = Weather(provider, Answer(status=429, headers={"Retry-After": "86400"}), after=0)
    provider.on("Do this part.", weather("Done."))
    plan = [task(name) for name in "abc"]
    assert (await site.run("", plan=plan)).status == "partial"
    weather.over, provider.latency = True, 0.2
    assert (await site.run("", plan=plan)).status == "complete"


async def test_hang_ups_are_charged_their_input_and_soon_left_to_the_probe(site, provider):
    site.env["RELEVO_MODEL_RETRIES"] = "8"
    weather = Weather(provider, Answer(hang_up=True), probes=2)
    provider.on("[root]", LOOK, weather("Done."))
    result = await site.run()
    assert result.status == "complete" and len(provider.of("[root]")) == 1 + 3 + 1
    assert result.usage.output_tokens == sum(each.output_tokens for each in provider.requests)
    assert provider.billed <= result.usage.total_tokens


@pytest.mark.parametrize("refusal", [Answer(status=401), Answer(status=429, code="insufficient_quota")])
async def test_a_refused_account_fails_the_run_with_nothing_else_started(site, provider, refusal):
    provider.on("Do this part.", refusal)
    async with site.relevo() as relevo:
        run = await relevo.start("", plan=[task(f"t{n}") for n in range(20)], concurrency=3)
        result = await run.result()
        assert (result.status, result.usage.total_tokens) == ("failed", 0) and len(provider.requests) <= 3
        provider.on("Do this part.", "Done.")
        result = await (await run.retry()).result()
    assert {(each.status, each.attempts) for each in result.tasks} == {("succeeded", 1)}


async def test_a_last_call_waits_and_is_then_made(site, provider):
    weather = Weather(provider, probes=1)
    provider.on("[root]", LOOK, weather("All that I found."))
    result = await site.run(max_turns=1)
    assert (result.status, result.answer, result.gaps[0].limit) == ("partial", "All that I found.", "turns")


async def test_a_review_waits_and_the_work_lands_once(site, provider):
    commit(site, {"log.txt": "first\n"})
    weather = Weather(provider, probes=1, after=2)
    provider.on("# Its report", weather("It is sound."))
    provider.on("[a]", call("shell", command="echo second >> log.txt"), "Added.")
    result = await site.run("", plan=[task("a", "developer")], review=True)
    assert (result.status, result.tasks[0].review, result.tasks[0].attempts) == ("complete", "It is sound.", 1)
    assert site.read("log.txt") == "first\nsecond\n" and len(provider.of("[a]")) == 2


async def test_a_long_report_is_handed_over_whole_if_it_cannot_be_shortened_now(site, provider):
    report = "A finding. " * 1500
    provider.on("[root]", delegate(task("a")), "Done.")
    provider.on("[a]", report)
    provider.on("A finding.", BUSY)
    result = await site.run()
    assert (result.status, result.tasks[0].summary) == ("complete", report.strip()) and not provider.of(PROBE)


async def test_a_patch_is_committed_under_its_objective_if_no_model_can_describe_it(site, provider):
    commit(site, {"log.txt": "first\n"})
    provider.on("# The diff", BUSY)
    provider.on("[a]", shell("echo second >> log.txt"), "Added.")
    assert (await site.run("", plan=[writer("a")], branch="work")).status == "complete"
    assert provider.of("# The diff") and git(site, "log", "-1", "--format=%s", "work") == "[a] Do this part"


async def test_patches_in_the_merge_queue_when_credit_runs_out_land_once(site, provider):
    commit(site, {"log.txt": "first\n"})
    checking = site.folder / "checking"

    def no_credit(request):
        wait_until(checking.exists)
        return Answer(status=402)

    provider.on("[broke]", no_credit)
    for name in "ab":
        provider.on(f"[{name}]", shell(f"echo {name} >> {name}.txt"), "Added.")
    plan = [task("broke"), *(writer(name, check="sleep 1") for name in "ab")]
    async with site.relevo() as relevo:
        run = await relevo.start("", plan=plan)
        async for event in run.events():
            if event.type == "checking":
                checking.touch()
        assert (await run.result()).status == "failed"
        provider.on("[broke]", "Done.")
        result = await (await run.retry()).result()
    assert {(each.status, each.attempts) for each in result.tasks} == {("succeeded", 1)}
    assert (site.read("a.txt"), site.read("b.txt")) == ("a\n", "b\n")
