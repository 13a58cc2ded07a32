import os

import pytest
from support.provider import call
from support.repos import commit, edit, files, git, later, meanwhile, shell, worktrees, writer
from support.site import delegate, task

from relevo.domain.errors import UsageError


async def test_everyone_works_on_the_branch_and_the_users_files_stay(site, provider):
    commit(site, {"a.txt": "one\n"})
    site.write("mine.txt", "uncommitted")
    before = files(site.workspace), git(site, "status", "--porcelain", "--branch")
    plan = delegate(writer("fix", check="grep three a.txt"), task("look", depends_on=["fix"]))
    provider.on("# The diff", lambda asked: "Count to three\n\nAs asked." if "-two" in asked.text else "Begin")
    provider.on("[root]", edit("a.txt", "one", "two"), plan, shell("cp a.txt copy.txt"), "All done.")
    provider.on("[fix]", edit("a.txt", "two", "three"), "Made it three.")
    provider.on("[look]", call("read_file", path="a.txt"), "Seen.")
    result = await site.run(branch="night/work", check=["grep three copy.txt"])
    assert result.status == "complete" and "three" in provider.of("[look]")[-1].results[0]
    assert (files(site.workspace), git(site, "status", "--porcelain", "--branch")) == before and not worktrees(site)
    assert git(site, "ls-tree", "--name-only", "night/work").split() == ["a.txt", "copy.txt"]
    subjects = git(site, "log", "--format=%s", "main..night/work").splitlines()
    assert subjects == ["Begin", "Count to three", "Begin"]
    message = git(site, "log", "-1", "--format=%b", "night/work^")
    assert "As asked." in message and "- check `grep three a.txt` passed" in message
    assert "Relevo-Tested: this commit" in message
    assert (result.branch, result.commit) == ("night/work", git(site, "rev-parse", "night/work"))
    assert result.changed_files == ("a.txt", "copy.txt")
    assert f"Relevo-Cost: unknown, {result.tasks[0].usage.total_tokens:,} tokens" in message
    assert b"-one\n+three" in await later(site, "diff")
    with pytest.raises(UsageError, match="on the branch night/work"):
        await later(site, "undo")


async def test_a_command_commits_too_and_a_failed_patch_only_when_applied(site, provider):
    commit(site, {"a.txt": "one\n"})
    git(site, "update-index", "--add", "--cacheinfo", f"160000,{git(site, 'rev-parse', 'HEAD')},vendor")
    git(site, "commit", "-qm", "Add a submodule")
    provider.on("[bad]", edit("a.txt", "one", "bad"), "Done.")
    plan = [{"name": "make", "command": "echo x > made"}, writer("bad", check="false", max_attempts=1)]
    await site.run("", plan=plan, branch="night")
    assert git(site, "diff", "--name-only", "main", "night") == "made"
    await later(site, "apply", "bad")
    assert git(site, "diff", "--name-only", "main", "night").split() == ["a.txt", "made"]
    assert files(site.workspace) == {"a.txt": (b"one\n", False)}


async def test_a_rewrite_that_keeps_size_and_time_is_in_the_patch(site, provider):
    commit(site, {"a.txt": "one\n"})
    os.utime(site.workspace / "a.txt", (1000, 1000))
    provider.on("[fix]", shell("echo two > a.txt; touch -d @1000 a.txt"), "Done.")
    await site.run("", plan=[writer("fix")], branch="night")
    assert git(site, "show", "night:a.txt") == "two"


async def test_a_root_whose_patch_fails_a_check_still_answers(site, provider):
    commit(site, {"a.txt": "one\n"})
    provider.on("[root]", edit("a.txt", "one", "two"), "My answer.")
    result = await site.run(branch="night", check=["grep one a.txt"])
    assert (result.status, result.answer, await later(site, "held_back")) == ("partial", "My answer.", ["root"])
    assert git(site, "rev-list", "main..night") == ""


async def test_a_branch_that_the_user_checks_out_meanwhile_takes_no_commit(site, provider):
    commit(site, {"a.txt": "one\n"})
    provider.on("[fix]", edit("a.txt", "one", "two"), meanwhile(lambda: git(site, "switch", "-q", "night"), "Done."))
    result = await site.run("", plan=[writer("fix")], branch="night")
    assert "is checked out" in result.tasks[0].error and git(site, "status", "--porcelain") == ""
    git(site, "switch", "-q", "main")
    assert await later(site, "apply", "fix") == ("a.txt",)


async def test_a_file_that_a_filter_must_encrypt_is_not_committed_in_plain(site, provider):
    commit(site, {".gitattributes": "*.key filter=crypt"})
    git(site, "config", "filter.crypt.required", "true")
    provider.on("[fix]", shell("echo plain > new.key"), "Done.")
    result = await site.run("", plan=[writer("fix")], branch="night")
    assert "new.key needs git's crypt filter" in result.tasks[0].error and git(site, "rev-list", "main..night") == ""
    assert b"+plain" in await later(site, "diff", "fix")


async def test_what_cannot_work_is_refused_before_anything_is_spent(site, provider):
    async def refused(why, branch="night", **options):
        with pytest.raises(UsageError, match=why):
            await site.run(branch=branch, **options)

    await refused("needs a git repository")
    git(site, "init", "-q", "-b", "main")
    await refused("your last commit")
    commit(site, {"a.txt": "a"})
    for name in "a..b", "-f", "HEAD", "two words", "@{-1}", "x.lock":
        await refused("cannot name a git branch", name)
    await refused("is checked out", "main")
    await refused("cannot have both", "main/more")
    await refused("--no-worktrees", no_worktrees=True)
    assert not provider.requests and git(site, "branch") == "* main"


async def test_a_review_reads_the_branch(site, provider):
    commit(site, {"a.txt": "one\n"})
    provider.on("# Its report", call("read_file", path="a.txt"), "Agreed.")
    provider.on("[fix]", edit("a.txt", "one", "two"), "Done.")
    await site.run("", plan=[writer("fix")], branch="night", review=True)
    assert "two" in provider.of("# Its report")[-1].results[0] and not worktrees(site)
