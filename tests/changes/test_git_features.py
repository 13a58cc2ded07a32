"""Submodules, Git LFS, line ends and partial clones: in the user's files, and on a branch."""

import os
import threading

import pytest
from support.provider import call
from support.repos import commit, edit, files, git, shell, writer
from support.sandbox import mounts  # noqa: F401

from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import snapshot

pytestmark = pytest.mark.usefixtures("mounts")
anywhere = pytest.mark.parametrize("branch", [None, "night"])


async def done(site, provider, branch, *steps, check="true"):
    provider.on("[fix]", *steps, "Done.")
    result = await site.run("", plan=[writer("fix", check=check, max_attempts=1)], branch=branch)
    assert result.status == "complete", result.gaps
    return result.tasks[0], max((request.results for request in provider.of("[fix]")), key=len)


def changed(site, branch):
    return git(site, "diff", "--name-only", "main", *filter(None, [branch])).split()


def origin(site, files):
    git(site, "init", "-q", "-b", "main", folder := site.folder / "origin")
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    git(site, "config", "uploadpack.allowFilter", "true", cwd=folder)
    git(site, "add", ".", cwd=folder)
    git(site, "commit", "-qm", "Theirs", cwd=folder)
    return folder


@anywhere
async def test_a_submodule_has_its_files_and_its_history(site, provider, branch):
    commit(site, {"a.txt": "one\n"})
    git(site, "submodule", "-q", "add", origin(site, {"lib.txt": "lib\n"}), "lib")
    git(site, "commit", "-qm", "Add lib")
    look = shell("cat lib/lib.txt; git -C lib log --format=%s; git status -s")
    _, results = await done(site, provider, branch, look, edit("a.txt", "one", "two"), check="cat lib/lib.txt")
    assert (results[0], changed(site, branch)) == ("lib\nTheirs\n[exit 0]", ["a.txt"])


async def test_edits_in_submodules_are_committed_there_and_seen_by_later_tasks(site, provider):
    commit(site, {"a.txt": "one\n"})
    theirs, lib = origin(site, {"lib.txt": "lib\n", "old.txt": ""}), site.workspace / "lib"
    git(site, "clone", "-q", theirs, inner := site.folder / "inner")
    git(site, "submodule", "-q", "add", inner, "deep", cwd=theirs), git(site, "commit", "-qm", "Add deep", cwd=theirs)
    git(site, "submodule", "-q", "add", theirs, "lib"), git(site, "commit", "-qm", "Add lib")
    git(site, "submodule", "-q", "update", "--init", "--recursive")
    git(
        site,
        "branch",
        "night",
        git(site, "commit-tree", "-m", "Mine", "HEAD^{tree}", cwd=lib / "deep"),
        cwd=lib / "deep",
    )
    site.write("lib/lib.txt", "not committed\n"), site.write("lib/notes", "not added")
    before = files(site.workspace)
    provider.on("[one]", edit("lib/lib.txt", "lib", "one"), shell("rm lib/old.txt; echo two > a.txt"), "Done.")
    provider.on("[two]", shell("cat lib/lib.txt lib/deep/lib.txt | tee lib/new.txt > lib/deep/new.txt"), "Done.")
    plan = [writer("one", check="grep one lib/lib.txt"), writer("two", check="test ! -e lib/notes", depends_on=["one"])]
    result = await site.run("", plan=plan, branch="night")
    assert (result.status, files(site.workspace)) == ("complete", before)
    assert [each.text.split()[2] for each in result.caveats if each.kind == "submodule"] == ["lib", "lib/deep", "lib"]
    assert git(site, "rev-parse", "night:lib") == git(site, "rev-parse", "night", cwd=lib)
    assert git(site, "log", "-1", "--format=%s", "night", cwd=lib / "deep") == "Mine"
    git(site, "checkout", "-q", ".", cwd=lib)
    for folder in site.workspace, lib, lib / "deep":
        git(site, "gc", "-q", "--prune=now", cwd=folder)
    git(site, "switch", "-q", "--recurse-submodules", "night")
    names = "a.txt", "lib/old.txt", "lib/new.txt", "lib/deep/new.txt"
    assert list(map(site.read, names)) == ["two\n", None, "one\nlib\n", "one\nlib\n"]


@anywhere
async def test_lfs_files_are_whole_and_are_committed_as_pointers(site, provider, branch):
    git(site, "init", "-q", "-b", "main")
    git(site, "lfs", "install")
    git(site, "lfs", "track", "*.csv")
    commit(site, {"data.csv": "1,2\n", "other.csv": "5,6\n"})
    work = shell("touch other.csv; echo 3,4 >> data.csv; cat other.csv; git status -s")
    _, results = await done(site, provider, branch, work, check="grep 1,2 data.csv && grep 3,4 data.csv")
    assert (results[0], changed(site, branch)) == ("5,6\n M data.csv\n[exit 0]", ["data.csv"])
    if branch:
        assert git(site, "show", "night:data.csv").startswith("version https://git-lfs")
        git(site, "switch", "-q", branch)
    assert site.read("data.csv") == "1,2\n3,4\n"


async def test_the_root_can_ask_git_about_a_touched_lfs_file(site, provider):
    git(site, "init", "-q", "-b", "main")
    git(site, "lfs", "install")
    git(site, "lfs", "track", "*.csv")
    commit(site, {"data.csv": "1,2\n"})
    provider.on("[root]", shell("touch -d '1 hour ago' data.csv; git status -s"), "Done.")
    await site.run()
    assert provider.requests[-1].results[0].strip().endswith("[exit 0]")


@anywhere
async def test_line_ends_are_as_git_checks_them_out_and_commits_them(site, provider, branch):
    commit(site, {".gitattributes": "*.bat text eol=crlf\n", "old.bat": "a\r\nb\r\n", "same.bat": "a\r\n"})
    steps = edit("old.bat", "b", "c"), call("write_file", path="new.bat", content="a\r\n"), shell("git status -s")
    _, results = await done(site, provider, branch, *steps, check="test $(cat *.bat | wc -c) = 12")
    assert results[2] == " M old.bat\n?? new.bat\n[exit 0]"
    if branch:
        assert [git(site, "cat-file", "-s", f"night:{name}.bat") for name in ("old", "new")] == ["4", "2"]
    else:
        assert (site.workspace / "old.bat").read_bytes() == b"a\r\nc\r\n"


@anywhere
@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
async def test_a_sparse_partial_clone_fetches_and_loses_nothing(site, provider, branch, index):
    theirs = origin(site, {"a.txt": "one\n", "other/b.txt": "another team's\n"})
    git(site, "clone", "-q", "--sparse", "--filter=blob:none", f"file://{theirs}", ".")
    git(site, "sparse-checkout", "reapply", index)
    theirs.rename(site.folder / "unreachable")
    _, results = await done(site, provider, branch, shell("ls; git status -s"), edit("a.txt", "one", "two"))
    assert (results[0], changed(site, branch)) == ("a.txt\n[exit 0]", ["a.txt"])


@anywhere
async def test_a_stale_index_lock_breaks_nothing(site, provider, branch):
    commit(site, {"a.txt": "one\n"})
    site.write(".git/index.lock", "")
    await done(site, provider, branch, edit("a.txt", "one", "two"))
    assert (changed(site, branch), site.read(".git/index.lock")) == (["a.txt"], "")


def test_a_file_that_keeps_being_cut_short_breaks_no_snapshot(site):
    commit(site, {"a.txt": "one\n"})
    repo, data, stop = Repository(site.workspace, site.home, site.env), os.urandom(2_000_000), threading.Event()

    def rewrite():
        while not stop.wait(0.002):
            site.write("bundle.js", data)

    (thread := threading.Thread(target=rewrite)).start()
    try:
        trees = [snapshot(repo) for _ in range(6)]
    finally:
        stop.set()
        thread.join()
    assert all(b"a.txt" in repo.files(tree) for tree in trees) and b"bundle.js" in repo.files(trees[-1])
