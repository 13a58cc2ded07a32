import pytest
from support.provider import Answer, call
from support.site import delegate, named, task

LONG = "The first finding. " + "More detail. " * 1200 + "The last finding."


async def test_a_long_report_is_shortened_by_the_cheap_model_and_stays_readable(site, provider):
    provider.on("[root]", delegate(task("job")), call("read_file", path="artifact:report/job"), "Done.")
    provider.on("[job]", LONG)
    provider.on("The first finding.", "The gist.")
    result = await site.run(subagent_model="openai/cheap,openai/scripted")
    handed, whole = provider.of("[root]")[-1].results
    assert "The gist." in handed and "More detail." not in handed and "The first finding." in whole
    assert [request.model for request in provider.of("The first finding.")] == ["cheap"]
    assert (named(result)["job"].summary, result.usage.total_tokens) == ("The gist.", provider.billed)


@pytest.mark.parametrize("summary", [Answer(status=400), Answer("Half a sum", cut=True), " "])
async def test_when_shortening_fails_the_root_gets_the_start_and_where_to_read_the_rest(site, provider, summary):
    provider.on("[root]", delegate(task("job")), "Done.")
    provider.on("[job]", LONG)
    provider.on("The first finding.", summary)
    result = await site.run()
    (handed,) = provider.of("[root]")[-1].results
    assert "The first finding." in handed and "artifact:report/job" in handed and len(handed) < 7000
    assert result.status == "complete"


async def test_a_summary_that_the_budget_cannot_pay_for_is_not_asked_for(site, provider):
    provider.on("[root]", delegate(task("job", max_tokens=16_000)), "Done.")
    provider.on("[job]", LONG)
    provider.on("The first finding.", "The gist.")
    result = await site.run()
    assert result.status == "complete" and not provider.of("The first finding.")
    assert "artifact:report/job" in provider.of("[root]")[-1].results[0]


async def test_a_report_that_only_a_person_will_read_is_left_whole(site, provider):
    provider.on("[job]", LONG)
    result = await site.run("", plan=[task("job")])
    assert (result.answer, len(provider.requests)) == (LONG, 1)
