"""The routes that the dashboard reviews and steers with."""

import pytest
from support.provider import call
from support.repos import commit, writer
from support.server import served
from support.site import delegate, eventually, task

PRICED = '[models."openai/scripted"]\ninput_price = 3.0\noutput_price = 15.0'


async def detail(client, run):
    return await client.json(f"/runs/{run}", detail=True)


async def steps(client, run):
    return [step["kind"] for step in (await detail(client, run))["steps"]]


async def test_a_refusal_refuses_whatever_its_reason_says(site, provider):
    provider.on("[root]", *(call("shell", command=f"touch {name}", network=True) for name in "ab"), "Done.")
    async with served(site) as client:
        run = await client.start()
        first = f"/questions/{(await client.until(run, 'waiting'))['questions'][0]['id']}"
        for body in ({}, {"approve": "once", "refuse": ""}, {"approve": False}):
            await client.do(f"{first}/answer", 400, **body)
        await client.do(f"{first}/answer", refuse="OK.")
        assert (await client.json(first))["approved"] is False

        second = f"/questions/{(await client.until(run, 'waiting'))['questions'][0]['id']}/answer"
        await client.do(second, approve="once")
        assert "approved, so it has run" in (await client.do(second, 400, refuse=""))["detail"]
        await client.until(run, "complete")
    assert "refused" in provider.requests[1].results[0] and "OK." in provider.requests[1].results[0]
    assert [path.name for path in site.workspace.glob("[ab]")] == ["b"]


async def test_a_message_sent_twice_with_one_key_is_delivered_once(fleet, provider):
    provider.on("[root]", call("ask_human", question="Which?"), "Done.")
    async with served(fleet) as client:
        run = await client.start()
        question = (await client.until(run, "waiting"))["questions"][0]["id"]

        async def tell(text):
            sent = await client.post(f"/runs/{run}/tell", json={"text": text}, headers={"Idempotency-Key": "one"})
            return sent.status_code

        assert [await tell("Be brief."), await tell("Be brief."), await tell("Be long.")] == [200, 200, 400]
        assert (await detail(client, run))["task_details"]["root"]["unread"] == ["Be brief."]
        await client.do(f"/questions/{question}/answer", 400, approve="once")
        await client.do(f"/questions/{question}/answer", text="That.")
        await client.until(run, "complete")
        assert await tell("Be brief.") == 200
        assert "unread" not in (await detail(client, run))["task_details"]["root"]
    assert provider.requests[-1].text.count("Be brief.") == 1


async def test_a_follow_up_keeps_the_restrictions_until_it_lifts_them(site, provider):
    site.configure(PRICED)
    provider.on("[root]", "Done.")
    tight = {"read_only": True, "unattended": True, "check": ["echo checked"], "max_cost": 0.5, "max_turns": 7}
    async with served(site) as client:

        async def follow_up(**options):
            sent = await client.do(f"/sessions/{run}/runs", 202, task="More.", **options)
            await client.until(sent["run_id"], "complete")
            return (await detail(client, sent["run_id"]))["follow_up"]

        await client.until(run := await client.start(**tight), "complete")
        assert await follow_up() == tight
        assert "write_file" not in str(provider.requests[-1].tools)
        assert await follow_up(read_only=False, check=[], max_cost=2) == {
            "unattended": True,
            "max_cost": 2,
            "max_turns": 7,
        }
        assert "write_file" in str(provider.requests[-1].tools)
        assert (await detail(client, run))["follow_up"] == await follow_up() != tight


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"search": "STRASSE über"}, [0]),
        ({"search": "100%"}, [1]),
        ({"search": "a_b"}, [1]),
        ({"search": "lint-all"}, [3]),
        ({"search": "fix", "status": "cancelled"}, [2]),
        ({"search": "fix", "status": ["complete", "queued"]}, [1, 0]),
        ({"status": ["queued", "cancelled"], "limit": 3}, [3, 2, 1]),
        ({"since": "2999-01-01"}, []),
    ],
)
async def test_runs_are_found_by_their_words(fleet, query, found):
    async with served(fleet, worker=False) as client:
        runs = [await client.start(text) for text in ("Fix the\nStraße, Über all", "Fix a_b 100%", "Fix axb 1000")]
        runs.append(await client.start("", plan=[{"name": "lint-all", "command": "true"}]))
        await client.do(f"/runs/{runs[2]}/cancel")
        assert [run["run_id"] for run in await client.json("/runs", **query)] == [runs[n] for n in found]


async def test_known_dollars_and_unpriced_tokens_are_alike_everywhere(fleet, provider):
    fleet.configure(PRICED)
    provider.on("[root]", delegate(task("part")), "Done.")
    provider.on("[part]", "Done.")
    async with served(fleet) as client:
        run = await client.start(subagent_model="openai/unpriced")
        by_model = (await client.until(run, "complete"))["usage_by_model"]
        (brief,) = await client.json("/runs", brief=True)
        totals, session = await client.json("/totals"), await client.json(f"/sessions/{run}", detail=True)
        shown = [brief["session_spend"], *(each["spend"] for each in (brief, totals, session, *session["runs"]))]
    assert totals["runs"] == {"complete": 1}
    for spend in shown:
        assert spend["cost_usd"] == pytest.approx(by_model["openai/scripted"]["cost_usd"])
        assert spend["unpriced_tokens"] == by_model["openai/unpriced"]["total_tokens"] > 0


async def test_patches_are_applied_discarded_undone_and_redone(site, provider):
    commit(site, {"README": "Start.\n"})
    for name in "good", "taken", "dropped":
        provider.on(f"[{name}]", call("write_file", path=name, content="New.\n"), "Done.")
    plan = [
        writer("good", check="true"),
        *(writer(name, check="false", max_attempts=1) for name in ("taken", "dropped")),
    ]
    async with served(site) as client:
        await client.until(run := await client.start("", plan=plan), "partial")
        assert await steps(client, run) == ["retry", "see-failure", "see-changes", "undo", "judge-patch", "judge-patch"]
        async with served(site, worker=False, read_only=True) as restricted:
            assert await steps(restricted, run) == ["see-failure", "see-changes", "judge-patch", "judge-patch"]
            assert not (await detail(restricted, run))["may_apply"]
            await restricted.do(f"/runs/{run}/undo", 403)
            await restricted.do(f"/runs/{run}/apply", 403, task="taken")

        assert await client.do(f"/runs/{run}/apply", task="taken") == {"files": ["taken"]}
        await client.do(f"/runs/{run}/discard", task="dropped")
        assert (await client.do(f"/runs/{run}/undo"))["restored"] == ["good", "taken"]
        patches = (await detail(client, run))["patches"]
        assert [(each["task"], each["state"]) for each in patches] == [("good", "undone"), ("taken", "undone")]
        assert (await steps(client, run))[-2:] == ["see-changes", "redo"] and not (site.workspace / "good").exists()
        assert await client.do(f"/runs/{run}/apply") == {"files": ["good", "taken"]}
    assert site.read("good") == site.read("taken") == "New.\n" and not (site.workspace / "dropped").exists()


async def test_the_worked_time_moves_while_a_model_is_silent(site, provider):
    provider.on("[root]", lambda request: provider.closing.wait(30) and "Done.")
    async with served(site) as client:
        run = await client.start()
        await eventually(lambda: provider.active)
        first, second = [(await detail(client, run))["seconds"] for _ in range(2)]
        assert second > first
        provider.closing.set()
