import os
import subprocess

import pytest
from support.provider import call
from support.repos import LINES, commit, edit, files, git, later, meanwhile, shell, together, worktrees, writer
from support.site import delegate, named, task

from relevo.domain.errors import RelevoError, UsageError
from relevo.workspace.git import writing

EVERY_KIND = (
    "mv old.txt new.txt && rm gone.txt && printf '\\0\\1\\2' > data.bin && chmod +x run.sh && ln -sf new.txt link"
    " && rm -r folder && echo file > folder && rm file && mkdir file && echo inner > file/inner"
    " && printf 'b\\r\\n' >> crlf.txt && echo odd > $'caf\\xe9 \"x\".txt'"
)
START = {"old.txt": LINES, "gone.txt": "x", "data.bin": b"\0", "run.sh": "true", "folder/a": "a", "file": "f"}
START |= {"crlf.txt": "a\r\n", ".gitattributes": "* text=auto\n"}


@pytest.mark.parametrize("layout", ["plain", "sha256", "no commit", "subfolder", "no git"])
async def test_every_kind_of_change_is_merged_and_undone_exactly(site, provider, tmp_path, layout):
    top = site.workspace
    start = {f"app/{name}" if layout == "subfolder" else name: content for name, content in START.items()}
    for name, content in start.items():
        site.write(name, content)
    if layout == "no commit":
        git(site, "init", "-q")
    elif layout != "no git":
        commit(site, {"top.txt": "top"}, *(["--object-format=sha256"] if layout == "sha256" else []))
    before = files(top)
    subprocess.run(["cp", "-a", top, by_hand := tmp_path / "by-hand"], check=True)
    subprocess.run(["cp", "-a", top, patched := tmp_path / "patched"], check=True)
    folder = "app" if layout == "subfolder" else ""
    subprocess.run(["bash", "-c", EVERY_KIND], cwd=by_hand / folder, check=True)
    site.workspace = top / folder
    provider.on("[all]", shell(EVERY_KIND), "Done.")

    result = await site.run("", plan=[writer("all", check="test -x run.sh")])

    assert (result.status, files(top)) == ("complete", files(by_hand))
    assert {"changed new.txt", "deleted old.txt", "changed run.sh"} <= set(result.tasks[0].evidence)
    (patched / folder / ".gitattributes").write_text("")  # or git apply would change line ends
    git(site, "apply", "--whitespace=nowarn", cwd=patched, stdin=await later(site, "diff"))
    (patched / folder / ".gitattributes").write_text(START[".gitattributes"])
    assert files(patched) == files(by_hand)
    assert not (await later(site, "undo", unsure_too=True)).clashes
    assert (files(top), worktrees(site)) == (before, [])


async def test_a_submodule_is_there_for_checks_and_its_files_merge(site, provider, tmp_path):
    (library := tmp_path / "library").mkdir()
    (library / "rate.txt").write_text("1\n")
    for words in ["init", "-q"], ["add", "-A"], ["commit", "-qm", "Start"]:
        git(site, *words, cwd=library)
    commit(site, {"a.txt": "a"})
    git(site, "submodule", "-q", "add", library, "vendor")
    status = git(site, "status", "--porcelain")
    provider.on("[fix]", edit("vendor/rate.txt", "1", "2"), "Done.")
    result = await site.run("", plan=[writer("fix", check="grep 2 vendor/rate.txt")])
    assert (result.status, site.read("vendor/rate.txt")) == ("complete", "2\n")
    await later(site, "undo")
    assert git(site, "status", "--porcelain") == status


async def test_the_users_index_branches_hooks_and_filters_are_neither_touched_nor_run(site, provider, tmp_path):
    commit(site, {"a.txt": "one\n", ".gitattributes": "* filter=spy diff=spy merge=spy\n"})
    spy = site.write(".git/spy", f"#!/bin/sh\necho $* >> {tmp_path}/ran\ncat\n")
    spy.chmod(0o755)
    for hook in "reference-transaction", "post-checkout", "post-index-change":
        (site.workspace / ".git/hooks" / hook).symlink_to(spy)
    for key in "filter.spy.clean", "filter.spy.smudge", "diff.spy.textconv", "diff.external", "core.fsmonitor":
        git(site, "config", key, spy)
        git(site, "config", "--global", key, spy)
    own = [site.workspace / ".git" / name for name in ("index", "config", "HEAD", "refs/heads/main")]
    before = [path.read_bytes() for path in own]
    provider.on("[fix]", edit("a.txt", "one", "two"), "Done.")
    await site.run("", plan=[writer("fix", check="true")])
    assert b"+two" in await later(site, "diff") and (await later(site, "undo")).restored == ("a.txt",)
    assert [path.read_bytes() for path in own] == before and not (tmp_path / "ran").exists()
    assert git(site, "log", "--all", "--format=%s") == "Start"


async def test_an_agent_sees_history_and_its_own_changes_with_git(site, provider):
    commit(site, {"a.txt": "one\n"})
    git(site, "tag", "v1")
    site.write("mine.txt", "uncommitted")
    look = shell("git log --format=%s; git describe --tags --abbrev=0; git status --short")
    provider.on("[fix]", edit("a.txt", "one", "two"), look, "Done.")
    await site.run("", plan=[writer("fix")])
    assert provider.requests[-1].results[-1] == "Uncommitted work\nStart\nv1\n M a.txt\n[exit 0]"


async def test_two_changes_to_one_line_put_no_marker_in_the_checkout_and_both_are_kept(fleet, provider):
    site, start = fleet, together(2)
    commit(site, {"a.txt": LINES})
    for name in "a", "b":
        provider.on(f"[{name}]", start(edit("a.txt", "line 5.", f"by {name}")), "Done.")
    result = await site.run("", plan=[writer("a"), writer("b")])
    winner, loser = sorted(result.tasks, key=lambda each: each.status != "succeeded")
    assert (loser.status, loser.attempts, "conflicts" in loser.error) == ("failed", 3, True)
    assert site.read("a.txt") == LINES.replace("line 5.", f"by {winner.name}")
    patch = (await later(site, "diff", loser.name)).decode()
    assert f"-line 5.\n+by {loser.name}\n" in patch and "<<<" not in patch
    with pytest.raises(RelevoError, match="Nothing was applied"):
        await later(site, "apply", loser.name)
    await later(site, "undo")
    await later(site, "apply", loser.name)
    assert site.read("a.txt") == LINES.replace("line 5.", f"by {loser.name}")
    with pytest.raises(UsageError, match="already merged"):
        await later(site, "apply", loser.name)


async def test_a_conflict_goes_back_until_no_marker_is_left(site, provider):
    commit(site, {"a.txt": LINES})
    mine = meanwhile(lambda: site.write("a.txt", LINES.replace("line 5.", "mine")), "Done.")
    half, rest = shell("sed -i '/^<<<<<<< /d' a.txt"), shell("sed -i '/^=======/d; /^>>>>>>> /d' a.txt")
    provider.on("[fix]", edit("a.txt", "line 5.", "theirs"), mine, half, "Done.", rest, "Done.")
    result = await site.run("", plan=[writer("fix")])
    assert "others changed the same places in a.txt" in provider.requests[2].text
    assert (result.status, result.tasks[0].attempts) == ("complete", 2)
    assert site.read("a.txt") == LINES.replace("line 5.", "mine\ntheirs")


@pytest.mark.parametrize(
    ("command", "mine"),
    [
        ("printf '\\0agent' > data.bin", {"data.bin": b"\0mine"}),
        ("rm a.txt", {"a.txt": "mine"}),
        ("echo agent > new", {"new/inner": "mine"}),
        ("mkdir new; echo agent > new/inner", {"new": "mine"}),
        ("echo agent > new", {"new/kept.log": "mine, and ignored"}),
        ("echo agent > new", {"new": ""}),
    ],
)
async def test_a_patch_is_merged_whole_or_not_at_all(site, provider, command, mine):
    commit(site, {"a.txt": "a", "data.bin": b"\0", ".gitignore": "*.log"})
    expected = {}

    def work():
        site.write(*next(iter(mine.items())))
        expected.update(files(site.workspace))

    provider.on("[fix]", shell(f"echo also > other.txt; {command}"), meanwhile(work, "Done."), "Done.")
    result = await site.run("", plan=[writer("fix", max_attempts=2)])
    assert (result.tasks[0].status, files(site.workspace)) == ("failed", expected)


async def test_without_worktrees_a_subagent_edits_in_place(site, provider):
    commit(site, {"a.txt": "a"})
    seen = []
    provider.on("[root]", delegate(writer("fix")), "Done.")
    provider.on("[fix]", edit("a.txt", "a", "b"), meanwhile(lambda: seen.append(site.read("a.txt")), "Done."))
    result = await site.run(no_worktrees=True)
    assert seen == ["b"] and "changed a.txt" in named(result)["fix"].evidence
    assert (await later(site, "undo")).restored == ("a.txt",)


async def test_a_run_that_only_reads_asks_git_only_for_its_status_and_keeps_nothing(site, provider, tmp_path):
    commit(site, {"a.txt": "a"})
    (programs := tmp_path / "programs").mkdir()
    (programs / "git").write_text(f"#!/bin/sh\necho $* >> {tmp_path}/ran\n")
    (programs / "git").chmod(0o755)
    site.env["PATH"] = f"{programs}{os.pathsep}{site.env['PATH']}"
    provider.on("[root]", delegate(task("look")), "Done.")
    provider.on("[look]", call("read_file", path="a.txt"), "Seen.")
    assert (await site.run()).status == "complete" and await later(site, "diff") == b""
    (asked,) = (tmp_path / "ran").read_text().splitlines()
    assert " status " in asked and not (site.home / "changes").exists()


async def test_a_writing_role_that_a_flow_holds_to_reading_gets_no_worktree(site, provider):
    commit(site, {"a.txt": "a", ".relevo/flows/look.yaml": "steps: [{tools: [read_file, search]}]"})
    provider.on("[fix]", call("read_file", path="a.txt"), "Seen.")
    assert (await site.run("", plan=[writer("fix")], flow="look")).status == "complete"
    assert not (site.home / "changes").exists()


async def test_a_merge_that_cannot_be_written_is_taken_back_and_its_patch_kept(site, provider, monkeypatch):
    commit(site, {"a": "old", "b": "old"})
    draft = writing._draft

    def until_the_disk_is_full(path, file, *rest, **options):
        if file.name == "b":
            raise OSError(28, "No space left on device", str(file))
        draft(path, file, *rest, **options)

    monkeypatch.setattr(writing, "_draft", until_the_disk_is_full)
    provider.on("[fix]", shell("echo new | tee a b"), "Done.")
    result = await site.run("", plan=[writer("fix")])
    assert "No space left" in result.tasks[0].error and git(site, "status", "--porcelain") == ""
    monkeypatch.undo()
    assert (await later(site, "retry")).status == "complete" and (site.read("a"), site.read("b")) == ("new\n",) * 2


async def test_a_patch_to_relevos_own_settings_is_not_merged(site, provider):
    commit(site, {"a.txt": "a"})
    provider.on("[fix]", shell("mkdir .relevo; touch .relevo/config.toml"), "Done.")
    result = await site.run("", plan=[writer("fix", max_attempts=1)], no_sandbox=True)
    assert "protected" in result.tasks[0].error and list(files(site.workspace)) == ["a.txt"]
