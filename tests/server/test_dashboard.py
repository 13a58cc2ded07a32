import re
import signal
import subprocess
import threading

import pytest
from playwright.sync_api import expect
from support.browser import follow, held, lane, press, region, status
from support.provider import Answer, call
from support.server import TOKEN
from support.site import delegate, task, wait_until

HOSTILE = '<img src=/planted onerror="window.ran=1"><script>window.ran=1</script>'


def tab_to(page, control):
    expect(control).to_be_visible()
    for _ in range(40):
        page.keyboard.press("Tab")
        if control.evaluate("control => control === document.activeElement"):
            return expect(control).to_have_css("outline-style", "solid")
    return pytest.fail("Tab never reached it")


def test_a_run_outlives_the_page_and_the_server_and_ends_after_an_answer(dashboard, provider):
    gate = threading.Event()
    provider.on("[root]", delegate(task("survey"), task("choose", depends_on=["survey"])), "We use **Postgres**.")
    provider.on("[survey]", held(gate, "Two would do."))
    provider.on("[choose]", call("ask_human", question="Which database?"), "Chosen.")
    page = dashboard.open()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    page.get_by_label("What should be done?").fill("[root] Pick a database.")
    press(page, "Start run")
    expect(lane(page, "survey")).to_contain_text("Running")
    expect(lane(page, "choose")).to_contain_text("Pending")
    gate.set()
    expect(region(page, "Task graph").get_by_role("link").first).to_contain_text("succeeded")
    expect(status(page)).to_have_text("Waiting")
    page.close()

    dashboard.kill_server()
    dashboard.start_server()
    page = dashboard.open(sign_in=False)
    expect(page).to_have_title("(1) Relevo")
    expect(region(page, "Latest runs")).to_contain_text("choose is waiting for you")
    region(page, "Question from choose").get_by_label("Your answer").fill("Postgres")
    press(page, "Answer")
    expect(region(page, "Summary")).to_contain_text(re.compile("Complete1.*Waiting for you0"))
    follow(page, "[root] Pick a database.")
    expect(region(page, "Answer").locator("strong")).to_have_text("Postgres")
    assert "Postgres" in provider.of("[choose]")[-1].results[0]

    page.get_by_label("Run", exact=True).get_by_role("link", name="Spend").click()
    page.reload()
    cost = dashboard.api("/runs/last")["usage"]["cost_usd"]
    shown = region(page, "By model").get_by_role("cell", name="$").inner_text()
    assert float(shown.removeprefix("$")) == pytest.approx(cost, abs=0.005)
    expect(region(page, "By task").get_by_role("link")).to_have_count(3)


def test_an_open_page_rides_out_a_restart_with_its_draft_and_shows_the_takeover(dashboard, provider):
    provider.on("[root]", delegate(task("slow")), "Done.")
    provider.on("[slow]", Answer("Never sent in full.", stall=100))
    run = dashboard.start()
    page = dashboard.open(f"#/runs/{run}")
    expect(lane(page, "slow")).to_contain_text("Running")
    draft = page.get_by_role("textbox")
    draft.fill("Half a thought")

    dashboard.kill_server()
    expect(page.get_by_text("Offline")).to_be_visible()
    provider.on("[slow]", "Finished.")
    dashboard.start_server()
    expect(status(page)).to_have_text("Complete")
    expect(lane(page, "slow")).to_contain_text("1 takeover")
    expect(page.get_by_text("Offline")).to_be_hidden()
    expect(draft).to_be_focused()
    expect(draft).to_have_value("Half a thought")

    events = dashboard.api(f"/runs/{run}/events")
    follow(page, "Events")
    expect(region(page, "Events").locator("tbody tr")).to_have_count(len(events))
    press(page, "Follow up")
    expect(page).not_to_have_url(re.compile(run))
    assert [each["request"] for each in dashboard.api(f"/sessions/{run}")["runs"]][1:] == ["Half a thought"]
    follow(page, "Session")
    expect(page.get_by_role("article")).to_have_count(2)
    dashboard.provoked = ("net::ERR_", "WebSocket connection to")


def test_a_run_sent_twice_starts_once_and_shows_its_text_live_and_takes_a_message(dashboard, provider):
    gate = threading.Event()
    provider.on("[root]", delegate(task("write")), "Done.")
    provider.on("[write]", held(gate, Answer("Words " * 20, stall=100)))
    page = dashboard.open()
    page.route("**/sessions", lambda route: route.fetch() and route.abort(), times=1)
    page.get_by_label("What should be done?").fill("[root] Write.")
    press(page, "Start run")
    expect(page.get_by_role("alert").filter(has_text="not answering")).to_be_visible()
    dashboard.provoked = ("net::ERR_FAILED",)
    with page.expect_websocket() as opened:
        press(page, "Start run")
    assert len(dashboard.api("/runs")) == 1

    region(page, "Task graph").get_by_role("link").click()
    page.get_by_label("Send a message to write").fill("Be brief.")
    with opened.value.expect_event("framereceived", lambda frame: '"told"' in frame and '"write"' in frame):
        press(page, "Tell write")
    gate.set()
    expect(region(page, "Writing now")).to_contain_text("Words")
    expect(page.get_by_role("textbox")).to_have_value("")


def test_hostile_text_stays_text_in_every_view(dashboard, provider, site):
    name = "<b>a&b</b> ?#/.."
    links = f"![pixel]({provider.url}/pixel) [script](javascript:window.ran=1) [here](/logout) [data](data:text/html,x)"
    report = f"{HOSTILE}\n\n{links}\n\n<style>p {{ color: red }}</style> `<i>` a < b && c"
    provider.on("[root]", delegate(task(name, "developer", check=f"echo '{HOSTILE}'")), report)
    provider.on(
        f"[{name}]",
        call("ask_human", question=HOSTILE, options=[HOSTILE]),
        call("write_file", path="page.html", content=HOSTILE + "\n"),
        report,
    )
    for command in ("init -q", "-c user.name=Test -c user.email=test@example.com commit -q --allow-empty -m Start"):
        subprocess.run(["git", *command.split()], cwd=site.workspace, env=site.env, check=True)
    dashboard.start(f"[root] {HOSTILE}", until="waiting")
    page = dashboard.open()

    def shows_it_as_text(part):
        expect(part).to_contain_text(HOSTILE)
        expect(page.locator("main").locator("img, script, style, b, i, [style], [onerror]")).to_have_count(0)

    shows_it_as_text(region(page, "Latest runs"))
    shows_it_as_text(region(page, f"Question from {name}"))
    press(page, HOSTILE)
    follow(page, f"[root] {HOSTILE}")
    answer = region(page, "Answer")
    shows_it_as_text(answer)
    expect(answer).to_contain_text("<i> a < b && c")
    expect(answer.locator("[href]")).to_have_text(["Image: pixel"])
    expect(answer.locator("[href]")).to_have_attribute("rel", "noopener noreferrer")
    expect(answer).to_contain_text("here (/logout)")
    follow(page, name)
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    shows_it_as_text(region(page, "Report"))
    shows_it_as_text(region(page, "Checks"))
    expect(region(page, "Evidence")).to_contain_text("page.html")
    for tab, part in (("Changes", ".added"), ("Transcript", ".turns"), ("Events", ".events")):
        follow(page, tab)
        shows_it_as_text(page.locator(part))
    assert page.evaluate("window.ran") is None
    assert not [url for url in dashboard.requested if "planted" in url]


def test_add_budget_retry_and_cancel(dashboard, provider, site):
    provider.on("[root]", "Done.")
    page = dashboard.open(f"#/runs/{dashboard.start(max_cost=0, until='partial')}")
    page.get_by_label("New cost limit").fill("500")
    press(page, "Add budget and continue")
    expect(page.get_by_role("alert").filter(has_text="at most $5.00")).to_be_visible()
    page.get_by_label("New cost limit").fill("0")
    press(page, "Add budget and continue")
    expect(page.get_by_role("alert").filter(has_text="Give more than $0.00")).to_be_visible()
    page.get_by_label("New cost limit").fill("2")
    press(page, "Add budget and continue")
    expect(status(page)).to_have_text("Complete")
    expect(region(page, "Summary")).to_contain_text("of the limit of $2.00")

    plan = [{"name": "build", "command": "test -f fixed", "max_attempts": 2}]
    run = dashboard.start("", plan=[*plan, {"name": "ship", "command": "true", "depends_on": ["build"]}])
    follow(page, "Workers")
    expect(region(page, "Queues")).to_contain_text("default")
    expect(region(page, "Live workers").locator("tbody tr")).to_have_count(1)
    region(page, "Dead-letter queue").get_by_role("link", name=run).click()
    expect(lane(page, "ship")).to_contain_text("Blocked")
    site.write("fixed", "")
    press(page, "Retry build")
    expect(status(page)).to_have_text("Complete")
    expect(lane(page, "build")).to_contain_text(re.compile("retr.*Succeeded"))

    provider.on("[root]", call("ask_human", question="Sure?"))
    run = dashboard.start(until="waiting")
    page.goto(f"{dashboard.url}/#/runs/{run}")
    page.once("dialog", lambda dialog: dialog.dismiss())
    press(page, "Cancel run")
    assert dashboard.api(f"/runs/{run}")["status"] == "waiting"
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Cancel run")
    expect(status(page)).to_have_text("Cancelled")
    expect(region(page, "Question from root")).to_contain_text("Its task has ended")
    dashboard.provoked = ("status of 404",)  # its question is gone


def test_continuing_a_paused_run_and_cancelling_one_task(dashboard, provider, site):
    provider.on("[root]", delegate(task("stuck")), "Done without it.")
    provider.on("[stuck]", Answer("Never sent.", delay=100))
    terminal = site.spawn("run", "[root] Go.")
    wait_until(lambda: provider.of("[stuck]"))
    terminal.send_signal(signal.SIGINT)
    wait_until(lambda: dashboard.api("/runs/last")["status"] == "paused", pause=0.1)
    terminal.send_signal(signal.SIGINT)
    terminal.wait(60)
    page = dashboard.open(f"#/runs/{dashboard.api('/runs/last')['run_id']}")
    expect(status(page)).to_have_text("Paused")
    press(page, "Continue")
    expect(status(page)).to_have_text("Running")
    follow(page, "stuck")
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Cancel task")
    expect(page.get_by_label("Task status")).to_have_text("Cancelled")
    follow(page, "[root] Go.")
    expect(region(page, "Answer")).to_contain_text("Done without it.")


def test_start_options_filters_older_runs_and_signing_out(dashboard, provider):
    provider.on("[root]", "Done.")
    page = dashboard.open()
    page.get_by_label("What should be done?").fill("[root] The first.")
    page.get_by_text("Options").click()
    for label, value in {"Cost limit": "0.5", "Token limit": "90000", "Check command": "echo checked"}.items():
        page.get_by_label(label).fill(value)
    page.get_by_label("Change no files").check()
    press(page, "Start run")
    expect(status(page)).to_have_text("Complete")
    first = dashboard.api("/runs/last")
    assert (first["limits"]["max_cost"], first["limits"]["max_tokens"]) == (0.5, 90_000)
    assert first["checks"][0]["name"] == "echo checked" and "write_file" not in str(provider.requests[0].tools)

    for _ in range(50):
        dashboard.start(max_cost=0)
    follow(page, "Runs")
    expect(page.locator(".run-row")).to_have_count(50)
    press(page, "Show older runs")
    expect(page.locator(".run-row")).to_have_count(51)
    expect(region(page, "Summary")).to_contain_text("Complete1")
    follow(page, "[root] The first.")
    expect(status(page)).to_have_text("Complete")
    page.go_back()
    expect(page.get_by_role("link", name="[root] The first.")).to_be_in_viewport()
    page.get_by_label("Search runs").fill("FIRST")
    expect(page.locator(".run-row")).to_have_count(1)
    page.get_by_label("Search runs").fill("")
    expect(page.locator(".run-row")).to_have_count(51)
    region(page, "Summary").get_by_role("link", name="Complete").click()
    expect(region(page, "Complete").locator(".run-row a")).to_have_text(["[root] The first."])

    dashboard.provoked = ("status of 401",)
    press(page, "Sign out")
    expect(page.get_by_label("Token", exact=True)).to_be_visible()
    wait_until(lambda: dashboard.context.cookies() == [])


def test_signing_in_starting_and_approving_by_keyboard_on_a_phone(dashboard, provider, site):
    provider.on("[root]", call("shell", command="touch approved #\u202e" + "wide" * 40, network=True), "Done.")
    page = dashboard.open(sign_in=False)
    page.set_viewport_size({"width": 320, "height": 700})
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert").filter(has_text="token")).to_be_visible()
    page.keyboard.press("Control+a")
    page.keyboard.type(TOKEN + "\n")
    tab_to(page, page.get_by_label("What should be done?"))
    dashboard.provoked = ("status of 401",)
    page.keyboard.type("[root] Fetch it.")
    page.keyboard.press("Control+Enter")
    expect(region(page, "Approval for root")).to_contain_text(r"touch approved #\u{202e}wide")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    tab_to(page, page.get_by_role("button", name="Approve", exact=True))
    page.keyboard.press("Enter")
    expect(status(page)).to_have_text("Complete")
    assert site.read("approved") == ""
    tab_to(page, lane(page, "root").get_by_role("link"))
    page.keyboard.press("Enter")
    expect(region(page, "Report")).to_contain_text("Done.")


def test_a_huge_run_is_summed_up_and_searchable(dashboard, provider):
    provider.on("[gate]", call("ask_human", question="Go on?"))
    steps = [{"name": f"step-{n}", "command": "true", "depends_on": [f"step-{n - 1}"]} for n in range(1, 1000)]
    steps[-1]["name"] = "check:src/a/deep/package/with/many/files/module_999.py"
    run = dashboard.start("", plan=[task("gate") | {"name": "step-0"}, *steps], until="waiting")
    page = dashboard.open(f"#/runs/{run}")
    expect(region(page, "Task graph").get_by_role("listitem")).to_have_count(10)
    expect(region(page, "Task graph").get_by_role("listitem").first).to_contain_text("99 pending, 1 waiting")
    page.get_by_label("Find a task").fill("step-777")
    expect(region(page, "Timeline").get_by_role("link")).to_have_text(["step-777"])
    assert page.locator("*").count() < 1000
    page.get_by_label("Find a task").fill("999")
    name = region(page, "Timeline").get_by_role("link", name="module_999.py")
    assert name.evaluate("link => link.scrollWidth <= link.clientWidth"), "its end, where names differ, is hidden"
    dashboard.api(f"/runs/{run}/cancel", {})
    dashboard.provoked = ("status of 404",)  # its question is gone
    expect(region(page, "Answer").get_by_role("heading", name="step-9")).to_be_visible()


def test_a_wait_for_a_provider_says_what_for_and_until_when(dashboard, provider):
    seen = threading.Event()
    spent = Answer(status=429, message="The quota is spent.", headers={"Retry-After": "3600"})
    provider.on("[root]", delegate(task("job")))
    provider.on("[job]", lambda request: seen.wait(30) and spent)
    page = dashboard.open(f"#/runs/{dashboard.start()}")
    expect(lane(page, "job")).to_be_visible()
    seen.set()
    expect(page.get_by_text(re.compile("Waiting until .* UTC: .*The quota is spent"))).to_have_count(1)
    expect(region(page, "Waiting")).to_contain_text(re.compile("job Waiting until .*The quota is spent"))
    follow(page, "job")
    expect(page.get_by_text(re.compile(r"Waiting until \w+ \d+, .*The quota is spent"))).to_be_visible()
