"""A worktree from the pool looks only at what may have changed, and must still come out right."""

import random

import pytest
from support.repos import commit, files

from relevo.workspace.git.repository import Repository
from relevo.workspace.git.snapshots import snapshot
from relevo.workspace.git.worktree import Worktree
from relevo.workspace.mirror import remove

NAMES = "a", "b", "a/x", "b/x", "b/c/y", "[ab]", ":a", "d/kept"


def disturb(top, choose):
    for name in choose.sample(NAMES, choose.randint(0, 2)):
        path = top / name
        for blocking in (folder for folder in path.parents if folder.is_file()):
            blocking.unlink()
        remove(path)
        if choose.random() < 0.7:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(choose.choice("12"))


@pytest.mark.parametrize("seed", range(3))
def test_it_holds_its_tree_whatever_the_user_and_earlier_tasks_did(site, seed):
    commit(site, {"a": "1", "b/x": "1", "d/kept": "1", "same": "1"})
    choose, repo, trees = random.Random(seed), Repository(site.workspace, site.home, site.env), {}
    for _ in range(20):
        disturb(site.workspace, choose)
        trees[snapshot(repo)] = files(site.workspace)
        tree = choose.choice(list(trees)[-3:])
        (worktree := Worktree(repo, site.home / "worktrees/run/task")).create(tree, tree, 2e9)
        assert files(worktree.top) == trees[tree]
        theirs = files(site.workspace)
        assert sorted(worktree.differing) == sorted(
            name.encode() for name, file in trees[tree].items() if theirs.get(name) != file
        )
        disturb(worktree.top, choose)
        if choose.random() < 0.5:
            trees[worktree.snapshot(worktree.written())] = files(worktree.top)
        worktree.give_back()


def test_a_tree_is_built_on_its_base_whatever_the_last_snapshot_held(site):
    commit(site, {"a": "1", "b/x": "1", "d/kept": "1", "same": "1"})
    choose, repo, trees = random.Random(0), Repository(site.workspace, site.home, site.env), []
    for _ in range(20):
        disturb(site.workspace, choose)
        trees.append(snapshot(repo))
        base, wanted = choose.choices(trees, k=2)
        assert repo.tree(base, {edit.path: edit.after for edit in repo.edits(base, wanted)}) == wanted
