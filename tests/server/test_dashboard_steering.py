"""No click or key does what the person did not mean."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect
from support.browser import PRICES, Dashboard, follow, held, lane, press, region, status
from support.provider import Answer, call
from support.redis import redis_server
from support.site import delegate, task, wait_until

from relevo import tool


def needing_approval(provider, *names):
    for name in names:
        provider.on(f"[{name}]", call("shell", command=f"touch {name}", network=True), "Done.")
    return [task(name, "developer") for name in names]


def middle_of(control):
    box = control.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_approvals_stay_in_place_and_a_refusal_refuses_whatever_it_says(dashboard, provider, site):
    run = dashboard.start("", plan=needing_approval(provider, "a", "b", "c"), no_worktrees=True, concurrency=1)
    wait_until(lambda: len(dashboard.api("/questions")) == 3, pause=0.1)
    page = dashboard.open("#/inbox")
    first, second, third = (region(page, f"Approval for {name}") for name in "abc")
    expect(first.get_by_role("definition").first).to_have_text("touch a")
    approve = first.get_by_role("button", name="Approve", exact=True)
    expect(approve).to_be_enabled()  # Playwright scrolls the page each time that it has to try a click again
    place = second.bounding_box()
    approve.dblclick(delay=300)
    expect(first).to_contain_text("Approved")
    assert second.bounding_box() == place and len(dashboard.api("/questions")) == 2

    second.get_by_role("textbox").fill("OK.")
    follow(page, "b")
    expect(page.get_by_role("heading", level=1)).to_have_text("b")
    page.go_back()
    expect(third).to_be_visible()
    expect(second.get_by_role("textbox")).to_have_value("OK.")
    second.get_by_role("textbox").press("Enter")
    expect(second).to_contain_text("Refused")

    dashboard.api(f"/questions/{dashboard.api('/questions')[0]['id']}/answer", {"approve": "once"})
    expect(third).to_contain_text("Approved, so the call has run")
    wait_until(lambda: dashboard.api(f"/runs/{run}")["status"] == "complete", pause=0.1)
    assert sorted(path.name for path in site.workspace.glob("[abc]")) == ["a", "c"]
    assert "OK." in provider.of("[b]")[-1].results[0]


def test_an_approval_that_arrives_takes_no_click_that_was_meant_for_something_else(dashboard, provider):
    page = dashboard.open()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    options = middle_of(page.get_by_text("Options"))
    run = dashboard.start("", plan=needing_approval(provider, "a"))
    expect(region(page, "Approval for a")).to_be_visible()
    page.mouse.click(*options)
    expect(page.get_by_label("Check command")).to_be_visible()

    page.goto(f"{dashboard.url}/#/inbox")
    approve = page.get_by_role("button", name="Approve", exact=True)
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    spot = middle_of(approve)
    page.goto(f"{dashboard.url}/#/workers")
    expect(approve).to_have_count(0)
    page.mouse.move(*spot)
    page.go_back()
    expect(approve).to_be_enabled()
    page.mouse.click(spot[0] + 1, spot[1])
    expect(page.get_by_text("This just moved here")).to_be_visible()
    assert dashboard.api(f"/runs/{run}")["status"] == "waiting"
    page.mouse.click(*spot)
    expect(region(page, "Approval for a")).to_contain_text("Approved")


def test_always_allow_covers_the_same_command_and_no_other(dashboard, provider, site):
    commands = "touch a", "touch a b", "mkdir c"
    provider.on("[root]", *(call("shell", command=command, network=True) for command in commands), "Done.")
    page = dashboard.open(f"#/runs/{dashboard.start()}")
    press(page, "Always allow shell touch a in this run")
    expect(region(page, "Approval for root")).to_contain_text(["Approved", "mkdir c"])
    assert sorted(path.name for path in site.workspace.glob("[abc]")) == ["a", "b"]


def test_an_approval_shows_a_long_number_exactly(dashboard, provider, site):
    @tool(needs_approval=True)
    def ban(users: list[int]) -> str:
        """Ban users."""
        return "Banned."

    provider.on("[root]", call("ban", users=[1234567890123456789]))
    with ThreadPoolExecutor() as thread:  # the browser's event loop has this one
        thread.submit(asyncio.run, site.run(tools=[ban])).result()
    expect(region(dashboard.open("#/inbox"), "Approval for root")).to_contain_text("1234567890123456789")


def test_a_message_whose_answer_was_lost_does_not_become_a_follow_up(dashboard, provider):
    gate = threading.Event()
    provider.on("[root]", held(gate, "Done."))
    run = dashboard.start()
    page = dashboard.open(f"#/sessions/{run}")
    box = page.locator("textarea")
    page.route("**/tell", lambda route: route.fetch() and route.abort(), times=1)
    dashboard.provoked = ("net::ERR_FAILED",)
    box.fill("Be brief.")
    box.press("Control+Enter")
    expect(page.get_by_role("alert").filter(has_text="not answering")).to_be_visible()
    gate.set()
    expect(page.get_by_role("button", name="Follow up")).to_be_visible()
    box.press("Control+Enter")
    expect(page.get_by_role("alert").filter(has_text="moved on while you wrote")).to_be_visible()
    assert len(dashboard.api("/runs")) == 1

    dashboard.api(f"/sessions/{run}/runs", {"task": "From elsewhere."})
    expect(page.get_by_role("link", name="From elsewhere.")).to_be_visible()
    expect(box).to_have_value("Be brief.")


def test_a_follow_up_keeps_the_restrictions_and_mistakes_are_named_by_their_field(dashboard, provider):
    provider.on("[root]", "Done.")
    limits = {"max_cost": 0.5, "max_turns": 9, "timeout": 99}
    first = dashboard.start(read_only=True, unattended=True, check="true", **limits, until="complete")
    page = dashboard.open(f"#/runs/{first}")
    options = page.get_by_text("Options: changes no files, asks nothing, checked, up to $0.50, max turns 9, timeout 99")
    page.get_by_label("Follow up in this session").fill("More.")
    options.click()
    page.get_by_label("Keep: timeout 99").uncheck()
    page.get_by_label("Token limit").fill("1.5")
    options.click()
    press(page, "Follow up")
    expect(page.get_by_label("Token limit")).to_be_focused()
    expect(page.locator(".field").get_by_role("alert")).to_have_text("Give a whole number.")
    page.get_by_label("Token limit").fill("90,000 ")
    page.get_by_label("Model", exact=True).fill("openai/scripted ")
    page.get_by_label("Ask me nothing").uncheck()
    press(page, "Follow up")
    expect(page).not_to_have_url(re.compile(first))
    expect(status(page)).to_have_text("Complete")
    kept = dashboard.api("/runs/last?detail=true")["follow_up"]
    assert kept == {"read_only": True, "check": ["true"], "max_cost": 0.5, "max_tokens": 90_000, "max_turns": 9}
    follow(page, "Runs")
    page.get_by_label("Search runs").fill("more")
    expect(page.locator(".run-row")).to_have_count(1)
    expect(page.get_by_role("link", name="Session · 2 runs")).to_be_visible()


def test_steering_while_the_provider_hangs_and_then_fails(dashboard, provider):
    gate = threading.Event()
    provider.on("[root]", delegate(task("slow")), "Done.")
    provider.on("[slow]", held(gate, Answer(status=401, message="The key is revoked.")))
    run = dashboard.start()
    wait_until(lambda: provider.of("[slow]"))
    page = dashboard.open(f"#/runs/{run}")
    box, unread = page.locator("textarea"), region(page, "Not read yet")
    page.route("**/tell", lambda route: route.fetch() and route.abort(), times=1)
    dashboard.provoked = ("net::ERR_FAILED",)
    box.fill("Be brief.")
    press(page, "Tell root")
    expect(page.get_by_role("alert").filter(has_text="not answering")).to_be_visible()
    press(page, "Tell root")
    expect(box).to_have_value("")
    expect(unread.get_by_role("listitem")).to_have_text([re.compile("Be brief.*Waiting for its tasks")])
    press(page, "Tell slow too")
    expect(unread.get_by_role("listitem")).to_have_count(2)

    box.fill("Meant for the running agent.")
    gate.set()
    expect(status(page)).to_have_text("Failed")
    expect(unread).to_contain_text("root ended before it read this")
    box.press("Control+Enter")
    expect(page.get_by_role("alert").filter(has_text="moved on while you wrote")).to_be_visible()
    provider.on("[slow]", "Finished.")
    press(page, "Retry run")
    expect(status(page)).to_have_text("Complete")
    assert len(dashboard.api("/runs")) == 1
    assert [provider.of(name)[-1].text.count("Be brief.") for name in ("[root]", "[slow]")] == [1, 1]


def test_a_server_that_hangs_shows_as_busy_and_signing_out_needs_no_server(dashboard):
    page = dashboard.open()
    page.get_by_label("What should be done?").fill("Go.")
    page.route("**/sessions", lambda route: None)
    press(page, "Start run")
    expect(page.get_by_role("form", name="New run")).to_have_attribute("aria-busy", "true")
    dashboard.provoked = ("net::ERR_",)
    dashboard.kill_server()
    press(page, "Sign out")
    expect(page.get_by_text("You are signed out")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0


def test_text_streams_from_a_worker_behind_postgres_and_redis(site, browser, provider, postgres):
    gate = threading.Event()
    provider.on("[root]", delegate(task("write")), held(gate, Answer("Words " * 20, stall=100)))
    provider.on("[write]", "Written.")
    site.configure(PRICES)
    with redis_server() as redis:
        site.env |= {"RELEVO_DATABASE_URL": postgres.database(), "RELEVO_REDIS_URL": redis}
        dashboard = Dashboard(site, browser, "--no-worker")
        page = dashboard.open(f"#/runs/{dashboard.start()}")
        expect(page.get_by_text("No live worker serves")).to_be_visible()
        site.spawn("worker")
        expect(lane(page, "write")).to_contain_text("Succeeded")
        gate.set()
        expect(region(page, "Writing now")).to_contain_text("Words")
        page.once("dialog", lambda dialog: dialog.accept())
        press(page, "Cancel run")
        expect(status(page)).to_have_text("Cancelled")
        expect(region(page, "Writing now")).to_be_hidden()
        dashboard.context.close()
    assert dashboard.errors == []
