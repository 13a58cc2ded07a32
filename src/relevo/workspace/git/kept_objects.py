"""Folding the many refs that keep a run's objects from `git gc` into one."""

from collections.abc import Collection, Mapping

from relevo.workspace.git.repository import Repository

_MODES = {"blob": "100644", "tree": "040000"}


def refs_of(repo: Repository, run: str) -> dict[str, str]:
    """Each of the run's refs, with its object."""
    listed = repo.refs.text("for-each-ref", "--format=%(refname) %(objectname)", f"refs/relevo/{run}/")
    return dict(map(str.split, listed.splitlines()))


def fold(repo: Repository, run: str, refs: Mapping[str, str], objects: Collection[str]) -> None:
    """Replace `refs` with one ref to a tree of `objects`. It fails whole if one of them has gone meanwhile."""
    if len(refs) < 2:
        return
    asked = "".join(f"{name}\n" for name in objects).encode()
    found = repo.git("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=asked).decode()
    entries = [
        f"{_MODES[kind]} {kind} {name}\t{name}\n" for name, kind in map(str.split, found.splitlines()) if kind in _MODES
    ]
    steps = {ref: f"delete {ref} {name}\n" for ref, name in refs.items()}
    if entries:
        tree = repo.git("mktree", stdin="".join(entries).encode()).decode().strip()
        steps[f"refs/relevo/{run}/{tree}"] = f"update refs/relevo/{run}/{tree} {tree}\n"
    repo.refs("update-ref", "--stdin", stdin="".join(steps.values()).encode())
