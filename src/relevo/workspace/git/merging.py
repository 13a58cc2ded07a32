"""Carrying edits over to files that have moved on, and taking them back out."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from relevo.domain.changes import Edit, Version
from relevo.workspace.git.repository import FILE, PROGRAM, Repository

_LABELS = ("-L", "current", "-L", "original", "-L", "your change")
_MARKER = re.compile(rb"(?m)^(?:<{7} current|={7}|>{7} your change)\r?$")


class Merged(Struct, frozen=True):
    tree: str  # with markers in each text file that conflicts; any other conflict stays as it is now
    edits: tuple[Edit, ...]  # from the current tree to that one
    conflicts: tuple[bytes, ...]


def carry(repo: Repository, edit: Edit, current: Version) -> tuple[Version, bool]:
    """The file with the edit made to it, and whether that went without a conflict."""
    if current in (edit.before, edit.after):
        return edit.after, True
    sides = current, edit.before, edit.after
    if any(side and not side.startswith((FILE, PROGRAM)) for side in sides):
        return current, False
    modes = [side[:6] for side in sides if side]
    mode = modes[-1] if len(modes) < len(sides) or modes[0] == modes[1] else modes[0]
    contents = repo.contents(sides)
    now, before, after = (contents[side] for side in sides)
    if None not in sides and (now == before or after in (before, now)):  # one side changed only the mode
        return f"{mode} {repo.store(after if now == before else now)}", True
    with repo.scratch() as folder:
        for name, data in ("now", now), ("before", before), ("after", after):
            (folder / name).write_bytes(data)
        done = repo.git.attempt("merge-file", "-p", *_LABELS, folder / "now", folder / "before", folder / "after")
    clean = done.returncode == 0
    if done.returncode not in range(128) or (clean and None in sides):  # binary, or nothing to mark
        return current, False
    return f"{mode} {repo.store(done.stdout)}", clean


def merge(repo: Repository, patch: Sequence[Edit], current: str) -> Merged:
    """Apply a patch to the tree `current`."""
    now = repo.files(current, [edit.path for edit in patch])
    carried = {edit.path: carry(repo, edit, now.get(edit.path)) for edit in patch}
    files = {path: version for path, (version, _) in carried.items()}
    conflicts = [path for path, (_, clean) in carried.items() if not clean]
    edits = repo.edits(current, tree := repo.tree(current, files))
    if displaced := [edit.path + b"/" for edit in edits if edit.path not in files]:  # a file against a folder
        for path in list(files):
            if (path + b"/").startswith(tuple(displaced)) or any(each.startswith(path + b"/") for each in displaced):
                conflicts.append(path)
                del files[path]
        edits = repo.edits(current, tree := repo.tree(current, files))
    return Merged(tree, edits, tuple(dict.fromkeys(conflicts)))


def has_markers(repo: Repository, edits: Sequence[Edit], earlier: Sequence[Edit]) -> bool:
    """Whether the edits add conflict markers, beyond such lines in the `earlier` patch that conflicted."""
    own = {edit.path: edit.after for edit in earlier}
    contents = repo.contents(side for edit in edits for side in (edit.before, edit.after, own.get(edit.path)))
    found = {version: _MARKER.findall(data) for version, data in contents.items()}
    return any(
        found[edit.after].count(marker) > found[edit.before].count(marker) + found[own.get(edit.path)].count(marker)
        for edit in edits
        for marker in found[edit.after]
    )


def by_file(edits: Iterable[Edit]) -> dict[bytes, list[Edit]]:
    """Each file's edits in order, joined where nobody else changed it in between."""
    files: dict[bytes, list[Edit]] = {}
    for edit in edits:
        steps = files.setdefault(edit.path, [])
        if steps and steps[-1].after == edit.before:
            steps[-1] = replace(steps[-1], after=edit.after)
        else:
            steps.append(edit)
    return files


def reverted(repo: Repository, steps: Sequence[Edit], current: Version) -> tuple[Version, bool]:
    """The file without those of its edits that come out cleanly, and whether all did."""
    whole = True
    for step in reversed(steps):
        version, clean = carry(repo, Edit(step.path, step.after, step.before), current)
        current, whole = version if clean else current, whole and clean
    return current, whole


def net(repo: Repository, edits: Iterable[Edit]) -> list[Edit]:
    """One edit for each file, without what others did between the given ones."""
    whole = (
        Edit(path, reverted(repo, steps, steps[-1].after)[0], steps[-1].after) for path, steps in by_file(edits).items()
    )
    return [edit for edit in whole if edit.before != edit.after]
