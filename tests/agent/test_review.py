import asyncio

import pytest
from support.provider import Answer, call, calls
from support.repos import commit
from support.site import delegate, eventually, named, task, wait_until

REVIEWER = "# The task that the agent was given"
PLAN = [task("job")]


async def test_the_reviewer_reads_the_files_and_its_objection_reaches_the_root_and_blocks_nothing(site, provider):
    site.write("rate.txt", "the rate is 7")
    provider.on(REVIEWER, call("read_file", path="rate.txt"), "REJECT: the rate is 7, not 9.")
    provider.on("[root]", delegate(task("job", boundaries="Only rate.txt.")), "Delivered.")
    provider.on("[job]", call("search", pattern="rate"), "The rate is 9.")
    result = await site.run(review=True)
    first, second = provider.of(REVIEWER)
    assert "The rate is 9." in first.prompt and "Only rate.txt." in first.prompt
    assert "the rate is 7" in second.results[0]
    assert "REJECT: the rate is 7" in provider.of("[root]")[-1].results[0]
    job = named(result)["job"]
    assert (result.status, job.review, job.tools_used) == ("complete", "REJECT: the rate is 7, not 9.", ("search",))
    assert result.usage.total_tokens == provider.billed


@pytest.mark.parametrize("branch", [None, "work"])
async def test_the_reviewer_is_shown_the_evidence_the_diff_and_the_changed_files(site, provider, branch):
    commit(site, {"old.txt": "old\n"})
    provider.on(REVIEWER, call("read_file", path="new.txt"), "Fine.")
    provider.on("[job]", call("write_file", path="new.txt", content="a new line\n"), "Wrote it.")
    result = await site.run("", plan=[task("job", "developer")], review=True, branch=branch)
    first, second = provider.of(REVIEWER)
    assert "changed new.txt" in first.prompt and "+a new line" in first.prompt
    assert "a new line" in second.results[0] and named(result)["job"].review == "Fine."


async def test_the_reviewer_can_only_read(site, provider):
    forbidden = [
        ("write_file", {"path": "x", "content": "x"}),
        ("shell", {"command": "touch x"}),
        ("ask_human", {"question": "May I?"}),
        ("delegate", {"tasks": [task("more")]}),
    ]
    provider.on(REVIEWER, calls(*forbidden), "Fine.")
    provider.on("[job]", "Done.")
    result = await site.run("", plan=[task("job", "developer")], review=True)
    last = provider.of(REVIEWER)[-1]
    assert last.tools == ["read_file", "list_files", "search"]
    assert ["You have no tool" in text for text in last.results] == [True] * 4
    assert (result.status, site.read("x")) == ("complete", None)


async def test_a_reviewer_that_never_ends_is_stopped_after_a_few_turns(site, provider):
    provider.on(REVIEWER, lambda request: call("search", pattern=f"clue{request.turn}"))
    provider.on("[job]", "Done.")
    result = await site.run("", plan=PLAN, review=True)
    assert (result.status, len(provider.of(REVIEWER))) == ("complete", 6)
    assert named(result)["job"].review.startswith("An unfinished review (stopped at the limit of 5 turns)")


async def test_a_review_that_fails_says_so(site, provider):
    provider.on(REVIEWER, Answer(status=400, message="No such thing."))
    provider.on("[job]", "Done.")
    result = await site.run("", plan=PLAN, review=True)
    review = named(result)["job"].review
    assert result.status == "complete" and review.startswith("Not reviewed") and "No such thing." in review


async def test_a_review_stays_inside_the_budget(site, provider):
    provider.on(REVIEWER, "Fine.")
    provider.on("[job]", "word " * 2300)  # showing this to the reviewer could cost more than is left
    result = await site.run("", plan=PLAN, review=True, max_tokens=14_000)
    assert result.status == "complete" and provider.billed <= 14_000 and not provider.of(REVIEWER)
    assert named(result)["job"].review.startswith("Not reviewed: stopped at the limit of 14,000 tokens; ")


async def test_a_review_stays_inside_the_time(site, provider):
    provider.on(REVIEWER, Answer("Too late.", delay=60))
    provider.on("[job]", "Done.")
    result = await site.run("", plan=[task("job", timeout=2)], review=True)
    assert result.status == "complete" and "its time limit" in named(result)["job"].review


async def test_a_task_that_goes_on_never_sees_its_review_and_is_reviewed_again(site, provider):
    told = asyncio.Event()

    def verdict(_):
        wait_until(told.is_set)
        return f"Verdict {len(provider.of(REVIEWER))}."

    provider.on(REVIEWER, verdict)
    provider.on("[job]", "Done.")
    async with site.relevo() as relevo:
        run = await relevo.start(plan=PLAN, review=True)
        await eventually(lambda: provider.of(REVIEWER))
        await run.tell("Also count the tests.", "job")
        told.set()
        result = await run.result()
    again = provider.of("[job]")[1]
    assert [text for _, text in again.history[1:]] == ["Done.", "The user adds: Also count the tests."]
    assert named(result)["job"].review == "Verdict 2."


def test_a_crash_in_a_review_repeats_only_the_call_in_flight(site, provider):
    commit(site, {"old.txt": "old\n"})
    provider.on(REVIEWER, call("list_files"), Answer("Lost.", delay=60))
    provider.on("Shorten me", "The gist.")
    provider.on("[root]", delegate(task("job", "developer", check="test -f log")), "Delivered.")
    provider.on("[job]", call("shell", command="echo once >> log"), "Shorten me. " * 1000)
    process = site.spawn("run", "[root]", "--review")
    wait_until(lambda: len(provider.of(REVIEWER)) == 2)
    process.kill()
    process.wait()
    provider.on(REVIEWER, call("list_files"), "Fine.")
    (job,) = site.json("resume", "last")["tasks"]
    assert (job["review"], job["summary"]) == ("Fine.", "The gist.")
    assert [request.turn for request in provider.of(REVIEWER)] == [0, 1, 1]
    assert (len(provider.of("[job]")), len(provider.of("Shorten me")), site.read("log")) == (2, 1, "once\n")
