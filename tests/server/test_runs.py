"""Starting, finding and steering runs over HTTP."""

import subprocess

from prometheus_client.parser import text_string_to_metric_families
from support.provider import Answer, call
from support.server import served
from support.site import delegate, eventually, task

PRICED = '[models."openai/scripted"]\ninput_price = 1.0\noutput_price = 4.0'
ASK = call("ask_human", question="Which bird?")


def echo(request):
    return request.results[-1]


async def metrics(client):
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


async def test_a_subagents_question_is_answered_and_the_session_followed_up(fleet, provider):
    provider.on("[root]", delegate(task("bird")), "A heron.", "Grey.")
    provider.on("[bird]", ASK, echo)
    async with served(fleet) as client:
        run = await client.start()
        (question,) = (await client.until(run, "waiting"))["questions"]
        assert await client.json("/questions") == [question]
        assert await client.json("/questions", before=question["id"]) == []
        await client.do(f"/runs/{run}/tell", text="Be brief.")
        await client.do(f"/questions/{question['id']}/answer", text="the heron")
        assert (await client.until(run, "complete"))["tasks"][0]["summary"] == "the heron"
        assert "already answered" in (await client.do(f"/questions/{question['id']}/answer", 400, text="no"))["detail"]
        assert (await client.json(f"/runs/{run}/transcript", task="bird"))[-1]["text"] == "the heron"
        assert ("user", "Be brief.") in [(kind, text[-9:]) for kind, text in provider.requests[-1].history]

        second = await client.do(f"/sessions/{run}/runs", 202, task="Its colour?")
        assert (await client.until(second["run_id"], "complete"))["answer"] == "Grey."
        assert (await client.json(f"/sessions/{run}"))["usage"]["total_tokens"] == provider.billed


async def test_the_same_idempotency_key_gives_the_same_run(site):
    async with served(site, worker=False) as client:
        key = {"Idempotency-Key": "order-7"}
        first, again, other = [await client.post("/sessions", json={"task": text}, headers=key) for text in "aab"]
        assert first.json()["run_id"] == again.json()["run_id"]
        assert other.status_code == 400 and len(await client.json("/runs")) == 1


async def test_lists_are_paged_filtered_and_brief(fleet):
    async with served(fleet, worker=False) as client:
        plan = [{"name": f"t{n}", "command": "true"} for n in range(30)]
        runs = [await client.start("long " * 500, plan=plan), *[await client.start() for _ in range(4)]]
        await client.post(f"/runs/{runs[0]}/cancel")

        async def every(link):
            page = await client.get(link)
            return page.json() + (await every(page.links["next"]["url"]) if page.links else [])

        assert [each["run_id"] for each in await every("/runs?limit=2")] == runs[::-1]
        assert [each["run_id"] for each in await every("/runs?limit=3&status=queued&status=failed")] == runs[:0:-1]
        (brief,) = await client.json("/runs", status="cancelled", brief=True)
        whole = await client.json(f"/runs/{runs[0]}")
        assert brief.pop("task_counts") == {"cancelled": 30} and len(brief["request"]) == 300
        assert {key for key in whole if whole[key] != brief[key]} == {"answer", "tasks", "gaps", "request"}
        events = await every(f"/runs/{runs[0]}/events?limit=25")
        assert [event["seq"] for event in events] == list(range(1, whole["last_event"] + 1))


async def test_for_each_takes_a_list(site):
    async with served(site) as client:
        run = await client.start("", plan=[{"name": "say", "command": "echo {item}", "for_each": ["de", "fr"]}])
        assert [each["name"] for each in (await client.until(run, "complete"))["tasks"]] == ["say:de", "say:fr"]


async def test_a_failed_task_is_in_the_dead_letter_queue_until_it_is_retried(fleet):
    async with served(fleet) as client:
        run = await client.start("", plan=[{"name": "look", "command": "test -e there", "max_attempts": 2}])
        await client.until(run, "partial")
        assert [each["gaps"][0]["task"] for each in await client.json("/runs", dead=True, brief=True)] == ["look"]
        assert (await metrics(client))["relevo_task_retries_total",] == 1
        fleet.write("there", "")
        assert (await client.post(f"/runs/{run}/retry")).status_code == 200
        await client.until(run, "complete")
        assert await client.json("/runs", dead=True) == []


async def test_a_run_from_a_terminal_is_handed_to_workers_by_its_answer(site, provider):
    provider.on("[root]", ASK, echo)
    waiting = await site.run()
    async with served(site) as client:
        assert (await client.do(f"/questions/{waiting.questions[0].id}/answer", text="owl"))["queue"] == "default"
        assert (await client.until(waiting.run_id, "complete"))["answer"] == "owl"


async def test_cancelling_a_task_hands_the_rest_of_a_terminals_run_to_workers(site, provider):
    provider.on("[root]", delegate(task("bird")), "No bird.")
    provider.on("[bird]", ASK)
    waiting = await site.run()
    async with served(site) as client:
        await client.do(f"/runs/{waiting.run_id}/cancel", task="bird")
        assert (await client.until(waiting.run_id, "partial"))["answer"] == "No bird."


async def test_a_runs_changes_are_given_as_a_diff(site, provider):
    subprocess.run(["git", "init", "-q"], cwd=site.workspace, env=site.env, check=True)
    provider.on("[root]", call("write_file", path="note.txt", content="hello\n"), "Written.")
    async with served(site) as client:
        await client.until(run := await client.start(), "complete")
        assert "+hello" in (await client.json(f"/runs/{run}/diff"))["diff"]
        assert (await client.get(f"/runs/{run}/diff?task=nobody")).status_code == 404


async def test_the_overview_and_metrics_cover_other_workers(fleet, provider):
    fleet.configure(PRICED)
    provider.on("[root]", lambda request: Answer(status=503) if request.number == 0 else ASK, "Done.")
    async with served(fleet, worker=False, max_cost=2) as client:
        run = await client.start()
        (queue,) = (await client.json("/overview"))["queues"]
        assert (queue["ready"], queue["workers"]) == (1, 0) and queue["oldest_seconds"] > 0
        assert (await metrics(client))["relevo_queue_ready_tasks", "default"] == 1
        async with fleet.relevo() as other:
            await other.worker(slots=3)
            (question,) = (await client.until(run, "waiting"))["questions"]
            assert (await metrics(client))["relevo_model_calls_total", "openai/scripted"] == 1
            await client.do(f"/questions/{question['id']}/answer", text="owl")
            usage = (await client.until(run, "complete"))["usage"]
            glance, figures = await client.json("/overview"), await metrics(client)
    assert [(each["slots"], each["running"]) for each in glance["workers"]] == [(3, 0)]
    assert glance["limits"]["max_cost"] == 2 and glance["workspaces"] == [str(fleet.workspace)]
    assert figures["relevo_input_tokens_total", "openai/scripted"] == usage["input_tokens"]
    assert figures["relevo_cost_usd_total", "openai/scripted"] == round(usage["cost_usd"], 9)
    assert figures["relevo_model_retries_total",] == 1
    async with served(fleet, worker=False) as restarted, fleet.relevo() as other:
        await other.gc(0)
        assert await other.runs() == [] and [each.key for each in await other.cost("model")] == ["openai/scripted"]
        kept = await metrics(restarted)
    assert (kept["relevo_model_calls_total", "openai/scripted"], kept["relevo_model_retries_total",]) == (2, 1)


async def test_a_lost_worker_is_counted_and_an_unknown_cost_is_not_zero(site, provider):
    provider.on("[root]", lambda request: Answer("Done.", delay=60 * (request.number == 0)))
    async with served(site, worker=False) as client, site.relevo() as other:
        run, doomed = await client.start(), site.spawn("worker")
        await eventually(lambda: provider.requests)
        doomed.kill()
        await other.worker()
        await client.until(run, "complete")
        figures = await metrics(client)
    assert figures["relevo_lease_expiries_total",] == 1
    assert ("relevo_cost_usd_total", "openai/scripted") not in figures
