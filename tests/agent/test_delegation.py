import threading

import pytest
from support.provider import Answer, call, calls
from support.site import delegate, named, task

FINAL = Answer(status=400, message="No.")


def root_is_told(provider):
    return provider.of("[root]")[-1].results[-1]


async def test_a_subagent_sees_its_task_and_its_dependencies_and_no_more(site, provider):
    site.write("a.txt", "text")
    last = task("last", depends_on=["first"], output_format="A list.", boundaries="Only src.")
    provider.on("[root]", delegate(task("first"), task("other"), last), "Done.")
    provider.on("[first]", call("read_file", path="a.txt"), "First's report.")
    provider.on("[other]", "Other's report.")
    provider.on("[last]", delegate(task("deeper")), "Last's report.")
    result = await site.run("[root] The root's secret plan.")
    request = provider.of("[last]")[0]
    assert all(text in request.text for text in ("First's report.", "read a.txt", "A list.", "Only src."))
    assert not any(text in request.text for text in ("secret plan", "Other's report."))
    assert "delegate" not in request.tools
    assert [each.status for each in result.tasks] == ["succeeded"] * 3
    assert (named(result)["first"].evidence, named(result)["first"].tools_used) == (("read a.txt",), ("read_file",))
    assert sum(each.usage.total_tokens for each in result.tasks) == sum(
        each.billed for each in provider.requests if each.marker != "[root]"
    )


async def test_long_context_is_an_artifact_that_the_subagent_can_read(site, provider):
    context = "filler line\n" * 500 + "the needle"
    provider.on("[root]", delegate(task("job", context=context)), "Done.")
    provider.on("[job]", lambda request: call("read_file", path=request.prompt.split()[-1].rstrip("]")), "Found.")
    await site.run()
    first, second = provider.of("[job]")
    assert "the needle" not in first.text and "the needle" in second.results[0]


async def test_higher_priority_goes_first(site, provider):
    provider.on("[root]", delegate(task("a"), task("b", priority=5), task("c", priority=-1), task("d")), "Done.")
    for name in "abcd":
        provider.on(f"[{name}]", "Done.")
    await site.run(concurrency=1)
    assert [each.marker for each in provider.requests[1:-1]] == ["[b]", "[a]", "[d]", "[c]"]


@pytest.mark.parametrize(
    ("tasks", "reason"),
    [
        ([], "no tasks"),
        ([task(f"t{n}") for n in range(7)], "at most 6"),
        ([task("a", depends_on=["a"])], "cycle"),
        ([task("a"), task("b", depends_on=["z"])], "'z'"),
        ([task("a"), task("a")], "two tasks"),
        ([task("root")], "another name"),
        ([task("a", role="wizard")], "unknown role"),
        ([task("a", agent="gemini")], "unknown agent"),
        ([task("a", command="rm -rf .")], "command"),
        ([task("a", max_tokens=-1)], "max_tokens"),
        ([task("a", output_schema={"type": "colour"})], "JSON Schema"),
    ],
)
async def test_a_bad_plan_is_refused_whole_with_its_reason(site, provider, tasks, reason):
    provider.on("[root]", delegate(*tasks), "I did it myself.")
    result = await site.run()
    assert (result.status, result.tasks) == ("complete", ()) and reason in root_is_told(provider)


async def test_a_task_with_no_role_is_routed_by_its_words(site, provider):
    provider.on("[root]", delegate({"name": "a", "objective": "[a] Find the vulnerabilities", "role": None}), "Done.")
    provider.on("[a]", "None.")
    assert (await site.run()).tasks[0].role == "security"


async def test_a_failure_blocks_its_dependents_and_both_are_gaps(site, provider):
    provider.on("[root]", delegate(task("a"), task("b", depends_on=["a"]), task("c", depends_on=["b"])), "All fine!")
    provider.on("[a]", FINAL)
    result = await site.run()
    assert (result.status, result.answer) == ("partial", "All fine!")
    assert [each.status for each in result.tasks] == ["failed", "blocked", "blocked"]
    assert [gap.task for gap in result.gaps] == list("abc") and root_is_told(provider).count("NOT AVAILABLE") == 3


async def test_a_blocked_critical_task_aborts_the_run_and_retry_continues_it(site, provider):
    plan = delegate(task("done", priority=1), task("a"), task("core", critical=True, depends_on=["a"]), task("late"))
    provider.on("[root]", plan, "All four.")
    provider.on("[a]", FINAL)
    provider.on("", "A report.")
    async with site.relevo(concurrency=1) as relevo:
        run = await relevo.start("[root]")
        result = await run.result()
        assert (result.status, len(provider.of("[root]"))) == ("aborted", 1)
        assert "A report." in result.answer and "core" in result.error and named(result)["late"].status == "cancelled"
        assert (await (await run.resume()).result()).status == "aborted"
        provider.on("[a]", "Now it works.")
        result = await (await run.retry()).result()
    assert (result.status, result.answer, len(provider.of(""))) == ("complete", "All four.", 3)
    assert provider.of("[root]")[-1].text.count("Now it works.") == 1


async def test_after_a_retry_the_root_gets_one_message_with_the_new_reports(site, provider):
    provider.on("[root]", delegate(task("a"), task("b")), "Only b.", "Both.")
    provider.on("[a]", FINAL)
    provider.on("[b]", "B's report.")
    async with site.relevo() as relevo:
        run = await relevo.start("[root]")
        await run.result()
        answered = threading.Event()
        provider.on("[a]", lambda request: answered.wait(10) and "A's report.")
        await run.retry("a")
        assert (await run.show()).answer == "Only b."
        answered.set()
        result = await run.result()
    assert (result.status, result.answer, len(provider.of("[b]"))) == ("complete", "Both.", 1)
    news = provider.of("[root]")[-1].body["messages"][-1]["content"]
    assert "A's report." in news and "B's report." not in news


async def test_delegating_a_failed_name_again_retries_it_with_the_new_fields(site, provider):
    again = task("a", boundaries="Look in docs.")
    provider.on("[root]", delegate(task("a"), task("b", depends_on=["a"])), delegate(again), "Done.")
    provider.on("[a]", lambda request: "Found." if "Look in docs." in request.text else FINAL)
    provider.on("[b]", "Used it.")
    result = await site.run()
    assert (result.status, named(result)["a"].attempts) == ("complete", 2) and "Used it." in root_is_told(provider)


async def test_a_name_that_succeeded_is_not_run_again(site, provider):
    provider.on("[root]", delegate(task("a")), delegate(task("a")), "Done.")
    provider.on("[a]", "Done.")
    await site.run()
    assert len(provider.of("[a]")) == 1 and "new name" in root_is_told(provider)


async def test_two_delegations_in_one_reply_each_get_their_own_reports(site, provider):
    provider.on("[root]", calls(("delegate", {"tasks": [task("a")]}), ("delegate", {"tasks": [task("b")]})), "Done.")
    provider.on("[a]", "From a.")
    provider.on("[b]", "From b.")
    await site.run()
    assert provider.of("[root]")[-1].results == ["## a\nFrom a.", "## b\nFrom b."]


async def test_a_failed_check_is_a_new_attempt_that_sees_it_one_model_up(site, provider):
    provider.on("[root]", delegate(task("fix", "developer", check="cat fixed")), "Done.")
    provider.on("[fix]", "It is fixed.", call("write_file", path="fixed", content="yes"), "Now it is.")
    fix = (await site.run(subagent_model="openai/small,openai/big")).tasks[0]
    assert (fix.status, fix.attempts, fix.model) == ("succeeded", 2, "openai/big")
    assert [each.model for each in provider.of("[fix]")] == ["small", "big", "big"]
    assert "No such file" in provider.of("[fix]")[1].text


@pytest.mark.parametrize(("check", "attempts"), [("false", 3), ("no-such-program", 1)])
async def test_a_check_that_never_passes_releases_nothing(site, provider, check, attempts):
    provider.on("[root]", delegate(task("a", check=check), task("b", depends_on=["a"])), "Done.")
    provider.on("[a]", "All good, trust me.")
    result = await site.run()
    assert [(each.status, each.attempts) for each in result.tasks] == [("failed", attempts), ("blocked", 0)]
    assert [(each.name, each.passed) for each in result.checks] == [(check, False)]


async def test_a_report_must_match_its_schema(site, provider):
    schema = {"type": "object", "required": ["count"]}
    provider.on("[root]", delegate(task("a", output_schema=schema), task("b", output_schema=schema)), "Done.")
    provider.on("[a]", "Seven.", "{}", '```json\n{"count": 7}\n```')
    provider.on("[b]", "Never JSON.")
    a, b = (await site.run()).tasks
    assert (a.status, a.summary, b.status) == ("succeeded", '{"count": 7}', "failed")


async def test_a_task_that_runs_out_of_time_reports_what_it_has(site, provider):
    provider.on("[slow]", call("shell", command="sleep 60"), "I had only started.")
    provider.on("[root]", delegate(task("slow", "developer", timeout=4)), "Done.")
    slow = (await site.run()).tasks[0]
    assert (slow.status, slow.error) == ("partial", "stopped at its time limit of 4 s")
    assert "unknown" in provider.of("[slow]")[-1].results[0]


async def test_ten_subagents_finish_on_a_provider_that_admits_two(site, provider):
    admitted = threading.Semaphore(2)

    def report(request):
        if not admitted.acquire(blocking=False):
            return Answer(status=429, code="rate_limit_exceeded")
        provider.closing.wait(0.05)
        admitted.release()
        return "Done."

    provider.on("[root]", delegate(*(task(f"t{n}") for n in range(10))), "Done.")
    provider.on("", report)
    result = await site.run(max_tasks=10, concurrency=10)
    assert (result.status, result.usage.model_calls, result.usage.total_tokens) == ("complete", 12, provider.billed)
    assert len(provider.requests) < 40, "the retries were not spread out"


async def test_a_plan_with_a_text_gives_the_root_its_reports(site, provider):
    provider.on("[root]", "Summed up.")
    result = await site.run(plan=[{"name": "count", "command": "echo seventeen"}])
    assert (result.answer, len(provider.requests)) == ("Summed up.", 1) and "seventeen" in provider.requests[0].text
