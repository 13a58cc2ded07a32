import pytest
from support.provider import Answer, call
from support.site import delegate, named, task

from relevo.agent import delegation


async def test_a_list_counts_as_one_task_and_its_items_stay_text(site, provider):
    items = ["-n", "two words; touch made", "long\n" * 100]
    each = task("each", for_each=items, check='test -n "{item}"', effort="low")
    provider.on("[root]", delegate(each), delegate(task("last", depends_on=["each"])), "Done.")
    provider.on("[each]", "Seen.")
    provider.on("[last]", "Done.")
    result = await site.run(max_tasks=1)
    assert [each.status for each in result.tasks] == ["succeeded"] * 4 and site.read("made") is None
    assert all(any(f"Your item: {item}" in request.prompt for request in provider.of("[each]")) for item in items)
    assert provider.of("[last]")[0].prompt.count("Seen.") == 3 and "low" in str(provider.of("[each]")[0].body)


async def test_giving_it_again_retries_only_the_items_that_failed(site, provider):
    site.write("a.txt", ""), site.write("b.txt", "")
    fanned = delegate(task("each", for_each="*.txt", objective="[{item}] Look."))
    provider.on("[root]", fanned, fanned, "Done.")
    provider.on("[a.txt]", "Fine.")
    provider.on("[b.txt]", lambda _: "Fine." if provider.of("[root]")[1:] else Answer(status=400, message="No."))
    result = await site.run()
    assert named(result)["each:b.txt"].status == "succeeded" and len(provider.of("[a.txt]")) == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"for_each": "*.none"}, "matches nothing"),
        ({"for_each": []}, "is empty"),
        ({"for_each": list(range(11))}, "over the limit"),
        ({"model": "openai/unpriced"}, "choose from"),
    ],
)
async def test_a_bad_field_refuses_the_plan(site, provider, monkeypatch, fields, cause):
    monkeypatch.setattr(delegation, "MOST_TASKS", 10)
    provider.on("[root]", delegate(task("each", **fields)), "Done.")
    assert not (await site.run()).tasks and cause in provider.requests[-1].results[0]


async def test_a_task_can_have_any_of_the_runs_subagent_models(site, provider):
    provider.on("[root]", delegate(task("job", model="openai/large")), "Done.")
    provider.on("[job]", "Done.")
    await site.run(subagent_model=["openai/small", "openai/large"])
    assert provider.of("[job]")[0].model == "large"


async def test_the_reports_of_500_items_stay_within_the_roots_window(site, provider):
    site.configure('[models."openai/narrow"]\ncontext_window = 32000')

    def read_all(request):
        return call("read_file", path=request.results[0].split()[-1].rstrip("]"), offset=1490)

    provider.on("[root]", delegate(task("each", for_each=list(range(500)))), read_all, "Done.")
    provider.on("[each]", "A finding. " * 100)
    result = await site.run(model="openai/narrow", concurrency=20)
    told, last = provider.of("[root]")[-1].results
    assert result.status == "complete" and "500 succeeded" in told and "each:499" in last
    assert len(told) < 32_000
