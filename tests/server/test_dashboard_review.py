"""Reviewing what runs changed and spent."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.browser import follow, press, region, status
from support.provider import call
from support.repos import commit, shell, writer
from support.site import delegate, task


def test_each_patch_is_named_checked_and_can_be_taken_or_taken_back(dashboard, provider, site):
    commit(site, {"old name": "Kept as it is.\n", "gone": "Gone.\n", "hollow": "Full.\n"})
    tidy = "mv 'old name' 'nëw name'; rm gone; : > hollow; mkdir 'plan b'; echo Notes > 'plan b/notes.txt'"
    provider.on("[tidy]", shell(tidy), "Done.")
    for name in "taken", "dropped":
        provider.on(f"[{name}]", call("write_file", path=name, content=f"{name}\n"), "Done.")
    failing = [writer(name, check="echo Broken; false", max_attempts=1) for name in ("taken", "dropped")]
    provider.on("[idle]", "Done.")
    run = dashboard.start("", plan=[writer("tidy", check="true"), writer("idle"), *failing], until="partial")
    assert "idle: no files changed" in site.cli("show", run).stdout
    page = dashboard.open(f"#/runs/{run}")
    page.on("dialog", lambda dialog: dialog.accept())
    follow(page, "Review 2 held-back changes")
    titles = ["gone Deleted", "hollow Emptied", "nëw name Renamed from old name", "plan b/notes.txt New"]
    expect(page.locator(".diff summary")).to_contain_text(titles)
    expect(page.get_by_label("Patch of tidy")).to_contain_text(re.compile("Landed.*Passed"))
    expect(page.get_by_label("Patch of taken")).to_contain_text(re.compile("Held back.*Failed.*Broken"))
    expect(region(page, "Patches")).to_contain_text("changed no file: idle")

    page.get_by_label("Patch of dropped").get_by_text("Its diff").click()
    expect(page.get_by_label("Patch of dropped").locator(".added")).to_have_text("+dropped")
    press(page.get_by_label("Patch of dropped"), "Discard dropped")
    expect(page.get_by_label("Patch of dropped")).to_have_count(0)
    press(page, "Apply taken")
    expect(page.locator(".diff summary")).to_contain_text([*titles, "taken New"])
    expect(page.get_by_label("Patch of taken")).to_contain_text("applied by hand")
    press(page, "Undo")
    expect(region(page, "Patches")).to_contain_text("These changes were undone")
    assert site.read("gone") == "Gone.\n"
    press(page, "Redo")
    expect(page.get_by_label("Patch of tidy")).to_contain_text("Landed")
    assert site.read("taken") == "taken\n" and not (site.workspace / "gone").exists()


def test_changes_follow_a_retry_from_elsewhere_and_name_their_branch(dashboard, provider, site):
    commit(site, {"README": "Start.\n"})
    run = dashboard.start("", plan=[writer("late", check="true")], branch="relevo/night", max_cost=0, until="partial")
    page = dashboard.open(f"#/runs/{run}?tab=changes")
    expect(page.get_by_text("No file has been changed")).to_be_visible()
    provider.on("[late]", call("write_file", path="a", content="A\n"), "Done.")
    dashboard.api(f"/runs/{run}/retry", {"max_cost": 1})
    expect(page.locator(".diff summary")).to_contain_text(["a New"])
    expect(region(page, "Patches")).to_contain_text("On the branch relevo/night, at")
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)


def test_a_commands_output_is_verbatim_and_a_failed_check_offers_a_retry(dashboard, provider, site):
    command = r"printf 'src/__init__.py 2*3*4 \033[31mred\033[0m'"
    page = dashboard.open(f"#/runs/{dashboard.start('', plan=[{'name': 'print', 'command': command}])}")
    expect(region(page, "Answer").locator("pre")).to_contain_text("src/__init__.py 2*3*4 red")

    provider.on("[root]", "Done.")
    run = dashboard.start("[root] Fix it.\nAnd mind the second line.", check="test -f fixed", until="partial")
    page.goto(f"{dashboard.url}/#/runs/{run}")
    expect(region(page, "Request")).to_contain_text("mind the second line")
    expect(page.get_by_role("form", name="Add budget")).to_have_count(0)
    site.write("fixed", "")
    press(page, "Retry")
    expect(status(page)).to_have_text("Complete")


def test_a_command_that_time_cut_is_offered_a_new_start_and_not_a_resume(dashboard, site):
    plan = [{"name": "slow", "command": "echo ran >> log; test -e go || sleep 60"}]
    page = dashboard.open(f"#/runs/{dashboard.start('', plan=plan, timeout=1, until='partial')}")
    expect(region(page, "Not done").get_by_role("button")).to_have_text(["Start again"])
    site.write("go", "")
    press(page, "Start again")
    expect(status(page)).to_have_text("Complete")


def test_spend_is_the_same_on_every_screen_and_its_rows_add_up(dashboard, provider):
    provider.on("[root]", delegate(task("part")), "Done.")
    provider.on("[part]", "Done.")
    run = dashboard.start(subagent_model="openai/unpriced", until="complete")
    page = dashboard.open(f"#/runs/{run}?tab=spend")
    shown = region(page, "Summary").locator("strong").nth(1).inner_text()
    assert re.fullmatch(r"\$0\.\d+ \+ [\d.]+K? tokens", shown)
    dollars = region(page, "By task").get_by_role("cell", name="$").all_inner_texts()
    *rows, total = (float(text.split()[0].removeprefix("$")) for text in dollars)
    assert sum(rows) == total == pytest.approx(dashboard.api("/totals")["spend"]["cost_usd"], abs=1e-4)
    follow(page, "Session")
    expect(page.get_by_text(shown, exact=True)).to_have_count(2)
    follow(page, "Runs")
    expect(region(page, "Latest runs")).to_contain_text(shown)
    expect(region(page, "Summary")).to_contain_text(shown)
    follow(page, "Spend")
    expect(region(page, "By day").locator("rect")).to_have_accessible_name(re.compile(re.escape(shown)))
    models = region(page, "By model").locator("tbody tr")
    expect(models).to_contain_text(["openai/scripted", "openai/unpriced", "Total"])


def test_undo_spares_what_may_be_yours_until_you_undo_all(dashboard, provider, site):
    commit(site, {".gitignore": "out/\n", "slow": "Old.\n"})
    site.write("out/data", "Precious.\n")
    long_command = shell("rm out/data; echo New. > slow; sleep 1.1")
    provider.on("[root]", call("write_file", path="sure", content="New.\n"), long_command, "Done.")
    page = dashboard.open(f"#/runs/{dashboard.start(until='complete')}?tab=changes")
    page.on("dialog", lambda dialog: dialog.accept())
    patches = region(page, "Patches")
    expect(patches).to_contain_text("It deleted 1 ignored or large file")
    press(page, "Undo")
    expect(patches).to_contain_text(re.compile("during a long command: .*slow"))
    assert site.read("slow") == "New.\n" and not (site.workspace / "sure").exists()
    expect(page.get_by_role("button", name="Redo")).to_be_visible()  # which moves the others
    press(page, "Undo all")
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)
    assert (site.read("slow"), site.read("out/data")) == ("Old.\n", "Precious.\n")
    assert (Path(patches.locator("p > code").inner_text()) / "slow").read_text() == "New.\n"
