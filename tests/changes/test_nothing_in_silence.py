"""What neither a patch nor a snapshot shows is still kept, checked or named."""

import pytest
from support.provider import call
from support.repos import commit, edit, git, later, shell, writer
from support.sandbox import mounts  # noqa: F401
from support.site import delegate

from relevo.changes import recorder

TESTS = "import shop\ndef test_a(): pass\ndef test_b(): assert shop.tax == 21\n"


def mode(site, name):
    return (site.workspace / name).stat().st_mode & 0o777


async def test_edits_that_no_patch_holds_are_named_and_build_output_is_not(site, provider):
    commit(site, {".gitignore": ".env\ndist/\n", ".env": "A=1\n", "dist/old.js": ""})
    by_hand = call("write_file", path="dist/by-hand.js", content="x")
    provider.on("[job]", shell("echo A=2 > .env; echo x > dist/built.js; touch a"), by_hand, "Done.")
    (caveat,) = (await site.run("", plan=[writer("job", check="true")])).caveats
    assert (caveat.kind, site.read(".env")) == ("left-out", "A=1\n") and ": .env, dist/by-hand.js. " in caveat.text


async def test_a_private_file_that_a_subagent_makes_lands_private_after_a_repair(site, provider):
    commit(site, {"a": "a"})
    provider.on("[job]", shell("touch key; chmod 600 key"), "Done.", shell("touch open"), "Done.")
    await site.run("", plan=[writer("job", check="test -e open")])
    assert (mode(site, "key"), mode(site, "open")) == (0o600, 0o644)


async def test_a_change_of_mode_alone_is_undone_and_redone(site, provider, monkeypatch):
    monkeypatch.setattr(recorder, "BRIEF_SECONDS", 600)
    commit(site, {".gitignore": "out/\n", "keys/id": "", "a": "", "out/data": ""})
    before = {"keys": 0o700, "keys/id": 0o600, "a": 0o644, "out/data": 0o600}
    for name, each in before.items():
        (site.workspace / name).chmod(each)
    provider.on("[root]", shell("chmod -R 777 keys a out/data"), "Done.")
    await site.run()
    await later(site, "undo")
    assert {name: mode(site, name) for name in before} == before
    await later(site, "apply")
    assert {mode(site, name) for name in before} == {0o777}


async def test_deleted_branches_tags_and_stashes_are_named_and_brought_back(site, provider, monkeypatch):
    monkeypatch.setattr(recorder, "BRIEF_SECONDS", 600)
    commit(site, {"a": "a"})
    git(site, "branch", "mine/old"), git(site, "tag", "-am", "One", "v1"), git(site, "pack-refs", "--all")
    for text in "first", "second":
        site.write("a", text)
        git(site, "stash", "-m", text)
    before = git(site, "show-ref"), git(site, "stash", "list")
    provider.on("[root]", shell("git branch -D mine/old; git tag -d v1; git stash clear"), "Done.")
    (caveat,) = (await site.run(allow_write=[str(site.workspace / ".git")])).caveats
    assert "the branch mine/old, the tag v1, the stash `On main: first`" in caveat.text
    assert len((await later(site, "undo")).restored) == 4
    assert (git(site, "show-ref"), git(site, "stash", "list")) == before


@pytest.mark.parametrize("setting", ["", 'test_command = "pytest -q"'])
async def test_a_suite_that_stops_at_an_old_failure_excuses_nothing(site, provider, setting):
    tests = "def test_a(): pass\ndef test_old(): assert 0\ndef test_b(): import shop\n"
    commit(site, {"pytest.ini": "[pytest]\naddopts = -x\n", "shop.py": "tax = 21\n", "test_shop.py": tests})
    site.configure(setting)
    provider.on("[job]", edit("shop.py", "21", "("), "Done.")
    result = await site.run("", plan=[writer("job", max_attempts=1)])
    assert (result.gaps[0].cause, site.read("shop.py")) == ("held-back" if setting else "check", "tax = 21\n")


async def test_a_suite_that_passes_by_ending_before_its_tests_is_named(site, provider):
    commit(site, {"pytest.ini": "[pytest]\n", "shop.py": "tax = 21\n", "test_shop.py": TESTS})
    provider.on("[job]", edit("shop.py", "tax = 21", "import os; os._exit(0)"), "Done.")
    (caveat,) = (await site.run("", plan=[writer("job")])).caveats
    assert (caveat.kind, caveat.text) == ("removed-tests", "the suite reports no tests now, and 2 passed before")


@pytest.mark.parametrize("mends", [True, False])
async def test_what_the_root_broke_before_it_delegated_is_no_old_failure(site, provider, mends):
    commit(site, {"a": "good\n"})
    site.configure('test_command = "grep -q good a"')
    provider.on("# The diff", "Change it")
    repair = [shell("echo good again > a")] if mends else []
    provider.on("[root]", edit("a", "good", "bad"), delegate(writer("job", check="true")), "Done.", *repair, "Done.")
    provider.on("[job]", shell("touch b"), "Done.")
    result = await site.run(branch="night")
    assert (result.status == "complete", git(site, "show", "night:a")) == (mends, "good again" if mends else "bad")


@pytest.mark.parametrize(("check", "kinds"), [([], ["unchecked"]), (["test -f a"], [])])
async def test_what_is_written_in_place_is_unchecked_only_if_the_run_has_no_check(site, provider, check, kinds):
    provider.on("[job]", shell("touch a"), "Done.")
    result = await site.run("", plan=[writer("job")], check=check)
    assert (result.status, [caveat.kind for caveat in result.caveats]) == ("complete", kinds)
