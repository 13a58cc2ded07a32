"""A worktree is the checkout, privately: with namespaces, and under Landlock alone."""

import os
import subprocess
import sys
import time

import pytest
from support.provider import call
from support.repos import commit, edit, files, git, meanwhile, shell, writer
from support.sandbox import mounts  # noqa: F401
from support.site import task

from relevo.workspace.mirror import Mirror
from relevo.workspace.sandbox.lasting import GONE

pytestmark = pytest.mark.usefixtures("mounts")


def printed(provider, name="fix", number=0):
    return provider.of(f"[{name}]")[-1].results[number].removesuffix("[exit 0]")


def pooled(site):
    return list(site.home.glob("pool/*/*"))


async def test_it_has_the_ignored_files_with_their_times_and_may_change_them(site, provider):
    commit(site, {".gitignore": "dist/\n*.db\n", "a.txt": "one\n", "dist/lib.js": "built\n", "local.db": "mine\n"})
    for name in "a.txt", "dist/lib.js":
        os.utime(site.workspace / name, (1000, 1000))
    work = "stat -c %Y a.txt dist/lib.js; echo task >> local.db; rm dist/lib.js; echo two > a.txt; git status -s"
    provider.on("[fix]", shell(work), "Done.")
    check = 'test "$(cat local.db dist/lib.js)" = "mine\nbuilt" && test a.txt -nt dist/lib.js && echo check >> local.db'
    assert (await site.run("", plan=[writer("fix", check=check)])).status == "complete"
    assert printed(provider) == "1000\n1000\n M a.txt\n"
    assert [site.read(name) for name in ("a.txt", "local.db", "dist/lib.js")] == ["two\n", "mine\n", "built\n"]


async def test_the_next_task_gets_the_users_newest_files_and_nothing_of_the_last_task(site, provider):
    commit(site, {".gitignore": "out/\n", "a.txt": "one\n", "out/kept": "kept\n", "out/old": "old\n"})

    def build():
        (site.workspace / "out/old").unlink()
        site.write("out/new", "new\n")

    mess = "echo bad | tee a.txt out/kept out/extra stray; mkdir -p out/d/e; chmod 500 out/d; ln -s / out/link"
    provider.on("[first]", shell(mess), meanwhile(build, "Done."))
    await site.run("", plan=[writer("first", check="false", max_attempts=1)])
    (used,) = (path.stat().st_ino for path in pooled(site))
    provider.on("[fix]", shell("ls . out; cat a.txt out/*"), "Done.")
    await site.run("", plan=[writer("fix")])
    assert printed(provider) == ".:\na.txt\nout\n\nout:\nkept\nnew\none\nkept\nnew\n"
    assert [path.stat().st_ino for path in pooled(site)] == [used]


async def test_a_pool_that_was_idle_for_a_day_goes(site, provider):
    commit(site, {"a.txt": "one\n"})
    provider.on("[fix]", "Done.")
    await site.run("", plan=[writer("fix")])
    (idle,) = pooled(site)
    os.utime(idle, (time.time() - 90_000,) * 2)
    site.cli("gc")
    assert pooled(site) == []


async def test_a_waiting_task_gets_back_what_it_did_to_ignored_files(site, provider):
    commit(site, {".gitignore": "out/\n", "out/changed": "old\n", "out/deleted": "old\n"})
    ask = call("ask_human", question="Go on?")
    provider.on("[fix]", shell("echo new > out/changed; rm out/deleted"), ask, shell("ls out; cat out/*"), "Done.")
    waiting = await site.run("", plan=[writer("fix")])
    async with site.relevo() as relevo:
        await (await relevo.answer(waiting.questions[0].id, "Yes")).result()
    assert (printed(provider, number=2), site.read("out/changed")) == (f"changed\nnew\n{GONE}\n", "old\n")


async def test_an_edit_to_gitignore_puts_none_of_the_users_ignored_files_in_the_patch(site, provider):
    commit(site, {".gitignore": ".env\ndata/\n", ".env": "A=1\n", "data/private": "x\n"})
    provider.on("[fix]", shell("rm .gitignore; echo new > data/new"), "Done.")
    await site.run("", plan=[writer("fix")], branch="night")
    assert git(site, "ls-tree", "-r", "--name-only", "night") == "data/new"


async def test_a_file_tool_changes_only_its_own_copy_of_the_users_ignored_files(site, provider):
    commit(site, {".gitignore": ".env\n.venv/\n", ".env": "A=1\n", ".venv/lib.py": ""})
    before = files(site.workspace)
    provider.on("[fix]", edit(".env", "1", "2"), call("write_file", path=".venv/new.pth", content="x"), "Done.")
    result = await site.run("", plan=[writer("fix")])
    assert files(site.workspace) == before and any("git ignores" in line for line in result.tasks[0].evidence)


async def test_past_the_limit_a_cache_starts_empty_and_other_folders_are_lent(site, provider, monkeypatch):
    monkeypatch.setattr(Mirror, "can_clone", lambda self: False)
    large = bytes(2_000_000)
    ignored = {"target/CACHEDIR.TAG": "", "target/big": large, "data/big": large, "big.db": large, "small/a": "a"}
    commit(site, {".gitignore": "target/\ndata/\nsmall/\n*.db\n", **ignored})
    before = files(site.workspace)
    site.configure("worktree_gigabytes = 0.001")
    work = (
        "ls target; cat data/big big.db | wc -c; touch target/x small/x; (: > data/big; : > big.db) 2>&-; git status -s"
    )
    provider.on("[fix]", shell(work), "Done.")
    result = await site.run("", plan=[writer("fix", check="test -s data/big")])
    assert (result.status, printed(provider), files(site.workspace)) == ("complete", "4000000\n", before)
    told = provider.requests[0].system
    assert "start empty: target." in told and all(name in told.split("read-only")[-1] for name in ("data", "big.db"))


async def test_a_reader_on_a_branch_gets_no_copy_of_what_is_large(site, provider, monkeypatch):
    monkeypatch.setattr(Mirror, "can_clone", lambda self: False)
    commit(site, {".gitignore": "data/\n", "data/big": bytes(2_000_000)})
    provider.on("[look]", shell("wc -c < data/big"), "Seen.")
    await site.run("", plan=[task("look", "reviewer")], branch="night")
    assert printed(provider, "look") == "2000000\n" and not list(site.home.glob("pool/*readers/*/files/*/data/big"))


async def test_an_editable_install_and_its_programs_run_the_worktrees_code(site, provider):
    commit(site, {".gitignore": ".venv/\nlatest\n", "src/shop.py": "TAX = 21\n"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv := site.workspace / ".venv"], check=True)
    (next(venv.glob("lib/*/site-packages")) / "shop.pth").write_text(f"{site.workspace}/src\n")
    site.write(".venv/bin/tax", f"#!{venv}/bin/python -I\nimport shop; print(shop.TAX)\n").chmod(0o755)
    (site.workspace / "latest").symlink_to(site.workspace / "src")
    provider.on("[fix]", edit("src/shop.py", "21", "10"), shell(".venv/bin/tax; cat latest/shop.py"), "Done.")
    result = await site.run("", plan=[writer("fix", check="test $(.venv/bin/tax) = 10")])
    assert (result.status, printed(provider, number=1)) == ("complete", "10\nTAX = 10\n")
    assert not any("git ignores" in line for line in result.tasks[0].evidence)


async def test_file_tools_take_the_checkouts_path_for_the_worktrees(site, provider):
    commit(site, {"a.txt": "one\n"})
    path = str(site.workspace / "a.txt")
    provider.on("[fix]", edit(path, "one", "two"), call("read_file", path=path), "Done.")
    await site.run("", plan=[writer("fix", check="false", max_attempts=1)])
    assert "two" in printed(provider, number=1) and site.read("a.txt") == "one\n"


async def test_no_command_changes_the_checkout_through_its_path(site, provider):
    commit(site, {".gitignore": ".env\n", ".env": "A=1\n", "a.txt": "one\n"})
    before = files(site.workspace)
    provider.on(
        "[fix]", shell(f"for f in .env a.txt new .git/config; do echo '#' >> {site.workspace}/$f; done"), "Done."
    )
    await site.run("", plan=[writer("fix", check="false", max_attempts=1)])
    assert files(site.workspace) == before and "#" not in site.read(".git/config")


async def test_a_home_folder_under_git_gives_no_snapshot_or_worktree_its_credentials(site, provider):
    site.env["HOME"] = str(site.workspace)
    commit(site, {".bashrc": "true\n"})
    site.write(".ssh/id", "DECOY\n")
    provider.on("[fix]", shell("ls -A; echo x > new"), "Done.")
    assert (await site.run("", plan=[writer("fix")])).status == "complete" and ".ssh" not in printed(provider)
    assert b"DECOY" not in os.fsencode(git(site, "cat-file", "--batch-all-objects", "--batch"))
