import pytest
from support.sandbox import every_mode

mounting = pytest.mark.parametrize("machine", ["bubblewrap", "landlock"], indirect=True)


def borrowing_worktree(machine, subfolder=""):
    tree = machine.state / "trees/one"
    machine.git("clone", "-q", "--shared", ".", str(tree))
    return machine.workspace(root=tree / subfolder, checkout=machine.root / subfolder, history=machine.root / ".git")


@every_mode
async def test_a_worktree_is_at_the_checkouts_path_where_the_sandbox_can_mount(machine):
    machine.commit({"api/a.txt": "old\n"})
    workspace = borrowing_worktree(machine, "api")
    mounted = machine.mode in ("bubblewrap", "landlock")
    done = await workspace.run("echo new > $(basename a.txt); pwd -P; git log --format=%s; git status -s", timeout=20)
    assert await workspace.is_mounted() == mounted
    assert done.output == f"{workspace.checkout if mounted else workspace.root}\nStart\n M a.txt\n"
    assert (workspace.root / "a.txt").read_text() == "new\n"
    assert (machine.root / "api/a.txt").read_text() == "old\n"


@mounting
async def test_the_checkouts_path_leads_into_the_worktree_and_git_stays_protected(machine):
    machine.commit({"a.txt": "old\n"})
    workspace = borrowing_worktree(machine)
    done = await workspace.run(f"echo new > '{machine.root}/a.txt'; touch .git/x {workspace.root}/.git/x", timeout=20)
    assert done.output.count("Read-only file system") == 2
    assert ((workspace.root / "a.txt").read_text(), (machine.root / "a.txt").read_text()) == ("new\n", "old\n")


async def test_the_users_own_folder_is_not_a_mounted_worktree(machine):
    assert not await machine.workspace().is_mounted()
