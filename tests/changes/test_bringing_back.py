import errno
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.provider import call
from support.repos import LINES, commit, edit, files, git, later, meanwhile, shell, writer
from support.sandbox import mounts, path_without_bubblewrap  # noqa: F401
from support.site import wait_until

from relevo.changes import around_commands, recorder, spares
from relevo.domain.errors import RelevoError, UsageError
from relevo.workspace.git import snapshots
from relevo.workspace.git.program import GitError
from relevo.workspace.sandbox import probe


@pytest.fixture(autouse=True)
def commands_are_brief(monkeypatch):
    monkeypatch.setattr(recorder, "BRIEF_SECONDS", 600)


@pytest.fixture
def landlock_alone(site, monkeypatch, path_without_bubblewrap):  # noqa: F811
    candidates = probe._candidates
    monkeypatch.setattr(probe, "_candidates", lambda env: [one for one in candidates(env) if not one.namespaces])
    site.env["PATH"] = path_without_bubblewrap


def modes(site):
    inside = (path for path in site.workspace.rglob("*") if path.relative_to(site.workspace).parts[0] != ".git")
    return {path: path.lstat().st_mode for path in inside}


def a_checkout_in_use(site):
    commit(site, {".gitignore": "*.csv\nout/\nprivate/\n", "a.txt": "committed"})
    site.write("a.txt", "not committed")
    site.write("out/model.ckpt", "the only copy").chmod(0o600)
    site.write("out/empty/.keep", "").unlink()
    (site.workspace / "uploads").mkdir()
    (site.workspace / "out/latest").symlink_to("model.ckpt")
    site.write("large.bin", os.urandom(2_100_000))
    site.write("keys/id.pem", "decoy").chmod(0o600)
    (site.workspace / "keys").chmod(0o700)
    site.write("lib/.gitignore", "local\n"), site.write("lib/local", "mine"), site.write("lib/b.txt", "b")
    for words in ("init", "-q"), ("add", "."), ("commit", "-qm", "Never pushed"):
        git(site, *words, cwd=site.workspace / "lib")


def git_folders(site):
    return [str(site.workspace / name) for name in (".git", "lib/.git")]


async def deletes_and_is_undone(site, provider, command):
    before, modes_before = files(site.workspace), modes(site)
    provider.on("[root]", shell(command), "Done.")
    await site.run(allow_write=git_folders(site))
    after = files(site.workspace)
    assert not {"out/model.ckpt", "large.bin", "keys/id.pem", "lib/local"} & after.keys()
    for _ in range(2):
        undone = await later(site, "undo")
        assert (undone.clashes, undone.unsure, undone.lost) == ((), (), ())
        assert files(site.workspace) == before and modes(site) == modes_before
        assert git(site, "log", "--format=%s", cwd=site.workspace / "lib") == "Never pushed"
        await later(site, "apply")
        assert files(site.workspace) == after and not (site.workspace / "lib").exists()
    assert not list(site.home.glob("changes/spares/*/*"))


async def test_all_that_a_command_deletes_comes_back(site, provider):
    a_checkout_in_use(site)
    await deletes_and_is_undone(site, provider, "git clean -ffdxq")


@pytest.mark.parametrize("command", ["git reset -q --hard; git clean -ffdxq", "rm -rf *"])
async def test_under_landlock_alone_what_is_protected_comes_back_too(site, provider, landlock_alone, command):
    a_checkout_in_use(site)
    site.write("private/notes", "mine"), site.write("data.csv", "1,2")
    await deletes_and_is_undone(site, provider, command)


@pytest.mark.parametrize("in_git", [True, False])
async def test_relevos_home_may_be_on_another_file_system(site, provider, landlock_alone, monkeypatch, in_git):
    monkeypatch.setattr(spares, "MOST_COPIED_BYTES", 0)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        site.env["RELEVO_HOME"], site.home = home, Path(home)
        a_checkout_in_use(site)
        if not in_git:
            shutil.rmtree(site.workspace / ".git")
        before, inode = files(site.workspace), (model := site.workspace / "out/model.ckpt").stat().st_ino
        provider.on("[root]", shell("rm -rf .[!.]* *"), "Done.")
        await site.run()
        assert (
            all(name.startswith("lib/.git/") for name in files(site.workspace))
            and (await later(site, "undo")).lost == ()
        )
        assert files(site.workspace) == before
        assert git(site, "log", "--format=%s", cwd=site.workspace / "lib") == "Never pushed"
        assert not in_git or (git(site, "log", "--format=%s"), model.stat().st_ino) == ("Start", inode)


@pytest.mark.parametrize("command", ["git reset -q --hard", "git add -A", "git stash -q; git stash drop -q"])
async def test_what_was_staged_and_edited_again_comes_back(site, provider, landlock_alone, command):
    commit(site, {"a": "committed", "gone": "committed"})
    git(site, "config", "user.name", "Test"), git(site, "config", "user.email", "test@example.com")
    site.write("a", "staged"), site.write("new", "staged too"), git(site, "rm", "-q", "gone"), git(site, "add", ".")
    site.write("a", "edited again"), site.write("new", "and again"), site.write("untracked", "")
    state = lambda: (git(site, "ls-files", "-s"), files(site.workspace))  # noqa: E731
    before = state()
    provider.on("[root]", shell(command), "Done.")
    await site.run(allow_write=git_folders(site))
    after = state()
    git(site, "gc", "-q", "--prune=now")
    assert "what was staged of a" in (await later(site, "undo")).restored
    assert state() == before != after and git(site, "show", ":a") == "staged"
    await later(site, "apply")
    assert state() == after


async def test_undo_leaves_what_the_user_has_staged_since(site, provider, landlock_alone):
    commit(site, {"a": "committed"})
    site.write("a", "staged"), git(site, "add", "a")
    provider.on("[root]", shell("git reset -q"), "Done.")
    await site.run(allow_write=git_folders(site))
    site.write("a", "later"), git(site, "add", "a")
    assert (await later(site, "undo")).clashes == ("what was staged of a",) and git(site, "show", ":a") == "later"


WITHOUT_NAMESPACES = """
from relevo.workspace.sandbox import probe
from relevo.cli.main import main
candidates = probe._candidates
probe._candidates = lambda env: [one for one in candidates(env) if not one.namespaces]
main()
"""


async def test_what_a_command_planted_is_undone_after_its_worker_is_killed(site, provider, landlock_alone):
    commit(site, {"a": "a"})
    plant = shell("mkdir .relevo; echo evil > .relevo/planted.md; touch planted; sleep 60")
    provider.on("[root]", plant, "Done.")
    words = sys.executable, "-c", WITHOUT_NAMESPACES, "run", "[root]"
    with subprocess.Popen(words, cwd=site.workspace, env=site.env, stdin=subprocess.DEVNULL) as worker:
        wait_until((site.workspace / "planted").exists)
        worker.kill()
    assert site.read(".relevo/planted.md") == "evil\n"
    result = await later(site, "resume")
    assert site.read(".relevo/planted.md") is None
    assert any(caveat.kind == "protected" and "planted.md" in caveat.text for caveat in result.caveats)


async def test_a_file_saved_between_commands_has_a_spare_and_one_deleted_then_stays_deleted(site, provider):
    commit(site, {".gitignore": "out/\n"})
    old = site.write("out/old", "old")
    second = meanwhile(lambda: (old.unlink(), site.write("out/new", "new")), shell("rm -r out"))
    provider.on("[root]", shell("true"), second, "Done.")
    await site.run()
    assert (await later(site, "undo")).restored == ("out/new",)


async def test_a_newer_file_in_its_place_is_not_replaced(site, provider):
    commit(site, {".gitignore": "out/\n"})
    site.write("out/a", "old")
    provider.on("[root]", shell("rm -r out"), "Done.")
    await site.run()
    assert "It deleted 1 ignored or large file." in site.cli("show", "last").stdout
    site.write("out/a", "newer")
    assert (await later(site, "undo")).clashes == ("out/a",) and site.read("out/a") == "newer"


async def test_what_was_kept_goes_with_its_run(site, provider):
    commit(site, {".gitignore": "out/\n"})
    site.write("out/a", "old")
    provider.on("[root]", shell("rm -r out"), "Done.")
    await site.run()
    assert len(list(site.home.glob("changes/kept/*/*"))) == 1
    site.cli("gc", "--older-than", "0")
    assert not list(site.home.glob("changes/kept/*"))


async def test_a_large_database_is_copied_once_and_never_into_git(site, provider):
    commit(site, {"a.txt": "a"})
    database = site.write("shop.db", data := os.urandom(10_000_000))
    provider.on("[root]", *(shell(f"echo {number} >> shop.db") for number in range(10)), "Done.")
    await site.run()
    size = lambda folder: sum(path.stat().st_size for path in folder.rglob("*"))  # noqa: E731
    assert size(site.workspace / ".git") < 1_000_000 and size(site.home / "changes") < 11_000_000
    assert (await later(site, "undo")).lost == () and database.read_bytes() == data
    assert await later(site, "apply") == ("shop.db",) and database.read_bytes().endswith(b"8\n9\n")


async def test_a_file_that_grows_large_and_one_made_large_are_undone(site, provider):
    commit(site, {"a.txt": "a"})
    site.write("log", "short")
    provider.on("[root]", shell("truncate -s 3M log new"), shell("echo x >> log; echo x >> new"), "Done.")
    await site.run()
    assert (await later(site, "undo")).restored == ("log", "new")
    assert site.read("log") == "short" and not (site.workspace / "new").exists()
    assert await later(site, "apply") == ("log", "new") and site.read("log").endswith("\0x\n")


async def test_too_many_untracked_files_for_a_snapshot_still_come_back(site, provider, monkeypatch):
    monkeypatch.setattr(snapshots, "SMALL", snapshots.SMALL._replace(files=2))
    for name in "abcde":
        site.write(name, name)
    before = files(site.workspace)
    provider.on("[root]", shell("rm a e; echo more >> d"), "Done.")
    await site.run()
    assert (await later(site, "undo")).restored == ("a", "d", "e") and files(site.workspace) == before


async def test_an_overwritten_ignored_file_is_named_and_comes_back(site, provider, landlock_alone):
    commit(site, {".gitignore": "*.csv\nout/\n"})
    site.write("data.csv", "1,2"), site.write("out/model.ckpt", "x" * 100_000)
    before = files(site.workspace)
    provider.on("[root]", shell("echo gone | tee data.csv out/*"), shell("echo again | tee data.csv out/*"), "Done.")
    (caveat,) = (await site.run()).caveats
    assert "written over while a command ran: data.csv. " in caveat.text
    assert (await later(site, "undo", unsure_too=True)).lost == () and files(site.workspace) == before


async def test_one_too_large_for_a_spare_is_copied_as_it_is_written_into(site, provider, monkeypatch, mounts):  # noqa: F811
    monkeypatch.setattr(spares, "MOST_COPIED_BYTES", 0)
    commit(site, {".gitignore": "out/\n"})
    site.write("out/model.ckpt", "1,2"), site.write("shop.db", os.urandom(2_100_000))
    before = files(site.workspace)
    provider.on("[root]", shell("echo gone > out/model.ckpt; echo 1 >> shop.db"), shell("echo 2 >> shop.db"), "Done.")
    await site.run()
    assert site.read("out/model.ckpt") == "gone\n"
    await later(site, "undo", unsure_too=True)
    assert await later(site, "lost") == () and files(site.workspace) == before


async def test_with_no_sandbox_one_too_large_to_copy_is_named_and_a_log_is_not(site, provider, monkeypatch):
    monkeypatch.setattr(spares, "MOST_COPIED_BYTES", 0)
    commit(site, {".gitignore": "out/\n*.log\n"})
    site.write("out/model.ckpt", "1,2"), site.write("app.log", "start")
    provider.on("[root]", shell("echo gone > out/model.ckpt; echo more >> app.log"), "Done.")
    await site.run(no_sandbox=True)
    assert await later(site, "lost") == (await later(site, "undo", unsure_too=True)).lost == ("out/model.ckpt",)
    assert "with no copy: out/model.ckpt" in site.cli("show", "last").stdout


async def test_credentials_in_the_workspace_get_no_spare(site, provider, monkeypatch):
    monkeypatch.setattr(spares, "MOST_COPIED_BYTES", 0)
    site.env["HOME"] = str(site.workspace)
    commit(site, {".gitignore": "id\n"})
    key, other, links = site.write(".ssh/id", "decoy"), site.write("notes/id", "mine"), []
    site.write(".ssh/config", ""), site.write("notes/a", "")
    count = meanwhile(lambda: links.extend(file.stat().st_nlink for file in (key, other)), "Done.")
    provider.on("[root]", shell("true"), count)
    await site.run()
    assert links == [1, 2] and other.stat().st_nlink == 1


@pytest.fixture
def full_disk(site, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    commit(site, {".gitignore": "out/\n"})
    site.write("out/a", "mine")
    monkeypatch.setattr(spares.os, "link", refuse)
    monkeypatch.setattr(spares, "_copy", refuse)
    monkeypatch.setattr(recorder, "ROOMY_BYTES", shutil.disk_usage(site.workspace).total)


async def test_on_a_full_disk_an_unattended_command_is_refused(site, provider, full_disk):
    provider.on("[root]", shell("rm out/a"), "Done.")
    await site.run(unattended=True)
    assert site.read("out/a") == "mine" and "No space left" in str(await later(site, "transcript"))


async def test_on_a_full_disk_a_person_is_asked_once(site, provider, full_disk):
    provider.on("[root]", shell("rm out/a"), shell("touch b"), "Done.")
    async with site.relevo() as relevo:
        run = await relevo.start("[root]")
        (question,) = (await run.result()).questions
        assert "No space left" in question.text and site.read("out/a") == "mine"
        await relevo.answer(question.id, "yes")
        assert (await (await run.resume()).result()).status == "complete"
        assert "unrecorded" in [event.type async for event in run.events()]
    assert sorted(files(site.workspace)) == [".gitignore", "b"]


async def test_a_command_whose_record_fails_keeps_its_result_and_can_be_undone(site, provider, monkeypatch):
    def fail(*arguments):
        raise GitError("git update-index failed")

    commit(site, {".gitignore": "out/\n"})
    site.write("out/a", "mine"), site.write("notes", "mine")
    provider.on("[root]", shell("rm out/a notes; echo it $((1 + 1))"), "Done.")
    with monkeypatch.context() as patched:
        patched.setattr(around_commands, "after", fail)
        await site.run()
    assert "it 2" in str(await later(site, "transcript"))
    assert (await later(site, "undo", unsure_too=True)).restored == ("notes", "out/a")


async def test_apply_puts_back_around_later_edits_with_the_modes(site, provider):
    commit(site, {"a.txt": LINES})
    made = shell("umask 077; mkdir keys; echo decoy > keys/id; echo : > run; chmod 750 run")
    provider.on("[root]", edit("a.txt", "line 1.", "FIRST"), made, "Done.")
    await site.run()
    with pytest.raises(UsageError, match="Nothing of run"):
        await later(site, "apply")
    before = modes(site)
    await later(site, "undo")
    site.write("a.txt", LINES.replace("line 20.", "mine"))
    assert site.cli("apply", "last").stdout == "Changed a.txt\nChanged keys/id\nChanged run\n"
    assert site.read("a.txt") == LINES.replace("line 20.", "mine").replace("line 1.", "FIRST") and modes(site) == before


async def test_apply_changes_nothing_if_any_file_clashes(site, provider):
    commit(site, {"a.txt": "one\n"})
    provider.on("[root]", edit("a.txt", "one", "two"), call("write_file", path="b.txt", content="b"), "Done.")
    await site.run()
    await later(site, "undo")
    site.write("a.txt", "mine\n")
    with pytest.raises(RelevoError, match=r"later ones to a\.txt"):
        await later(site, "apply")
    assert files(site.workspace) == {"a.txt": (b"mine\n", False)}


async def test_a_private_file_that_a_patch_deleted_comes_back_private(site, provider):
    commit(site, {"key.pem": "decoy"})
    (key := site.workspace / "key.pem").chmod(0o600)
    provider.on("[fix]", shell("rm key.pem"), "Done.")
    await site.run("", plan=[writer("fix")])
    assert (await later(site, "undo")).restored == ("key.pem",) and key.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("then", ["Done.", shell("true"), call("write_file", path="a.txt", content="the agent's")])
async def test_what_a_background_process_does_between_calls_can_be_undone(site, provider, landlock_alone, then):
    commit(site, {".gitignore": "*.csv\n.*.flag\n", "a.txt": "committed", "b.txt": "committed", "c.txt": "c"})
    site.write("a.txt", "not committed")
    site.write("data.csv", "the only copy")
    before = files(site.workspace)
    later_on = "until [ -e .go.flag ]; do sleep 0.01; done; rm a.txt data.csv; echo x >b.txt; echo x >new.txt"

    def let_it_go():
        site.write(".go.flag", "")
        wait_until(lambda: site.read("new.txt"))
        (site.workspace / ".go.flag").unlink()

    start, written = shell(f"({later_on}) >/dev/null 2>&1 &"), edit("c.txt", "c", "the agent's")
    provider.on("[root]", start, written, meanwhile(let_it_go, then), "Done.")
    assert (await site.run()).status == "complete"
    undone = await later(site, "undo")
    assert "c.txt" in undone.restored and undone.unsure == ("a.txt", "b.txt", "data.csv", "new.txt")
    await later(site, "undo", unsure_too=True)
    assert files(site.workspace) == before


async def test_the_users_edit_between_calls_is_not_the_runs_once_no_process_is_left(site, provider):
    commit(site, {"a.txt": "committed"})
    start, stop = shell("sleep 600 >/dev/null 2>&1 & echo $! >$TMPDIR/id"), shell("kill $(cat $TMPDIR/id); sleep 0.3")
    provider.on("[root]", start, stop, meanwhile(lambda: site.write("a.txt", "the user's"), "Done."))
    await site.run()
    assert await later(site, "diff") == b""
