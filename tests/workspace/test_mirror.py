import os
import random
import shutil
import stat

import pytest

from relevo.workspace.mirror import Mirror, remove


def state(top):
    found = {}
    for path in top.rglob("*"):
        status = path.lstat()
        content = path.readlink() if path.is_symlink() else None if path.is_dir() else path.read_bytes()
        found[str(path.relative_to(top))] = content, status.st_mode, stat.S_ISDIR(status.st_mode) or status.st_mtime_ns
    return found


def disturb(top, choose):
    """One change of any kind. Sizes and times are all alike, so that they tell nothing."""
    path, other = (top.joinpath(*choose.choices(["a", "b", "c\udcff"], k=choose.randint(1, 3))) for _ in "12")
    if any(each.is_symlink() for each in (*path.parents, *other.parents)):
        return
    action = choose.choice(["write", "write", "write", "remove", "link", "move", "mode"])
    try:
        if action == "write" and not path.is_symlink():
            path.parent.mkdir(parents=True, exist_ok=True)
            if choose.random() < 0.5:
                path.unlink(missing_ok=True)
            path.write_bytes(choose.randbytes(4))
            os.utime(path, (1000, 1000))
        elif action == "remove":
            remove(path)
        elif action == "link":
            path.symlink_to("nowhere/")
        elif action == "move":
            path.rename(other)
        elif not path.is_symlink():
            path.chmod(choose.choice([0o700, 0o750]))
    except OSError:
        return


def refreshed(source, folder):
    mirror = Mirror(source, folder / "copy", folder)
    if mirror.load():
        mirror.reset(mirror.written())
    return len(mirror.update(mirror.survey([], {})).made)


@pytest.mark.parametrize("seed", range(5))
def test_a_copy_is_the_source_again_whatever_was_done_to_either(tmp_path, seed):
    choose, source = random.Random(seed), tmp_path / "source"
    source.mkdir()
    for _ in range(30):
        refreshed(source, tmp_path)
        assert state(tmp_path / "copy") == state(source)
        for _ in range(6):
            disturb(choose.choice([source, tmp_path / "copy"]), choose)


def test_only_what_differs_is_copied_again(tmp_path):
    shutil.copytree(os.path.dirname(pytest.__file__), source := tmp_path / "source")  # noqa: PTH120
    Mirror(source, tmp_path / "copy", tmp_path).next_tick()
    assert refreshed(source, tmp_path) > 1
    (tmp_path / "copy/__init__.py").write_text("changed")
    assert (refreshed(source, tmp_path), refreshed(source, tmp_path)) == (1, 0)
    (tmp_path / "link").hardlink_to(source / "__init__.py")
    assert refreshed(source, tmp_path) == 0


def test_a_fifo_is_passed_over(tmp_path):
    (source := tmp_path / "source").mkdir()
    os.mkfifo(source / "pipe")
    assert (refreshed(source, tmp_path), list((tmp_path / "copy").iterdir())) == (0, [])
