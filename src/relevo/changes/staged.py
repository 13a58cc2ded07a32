"""What is staged in the user's index. It may be in no file and no commit, and `git reset` drops it."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence

from relevo.domain.changes import Edit, Version
from relevo.workspace.git.merging import by_file
from relevo.workspace.git.program import terminated
from relevo.workspace.git.repository import Repository, as_edits


def listed(repo: Repository) -> tuple[Edit, ...]:
    """From HEAD to the index, apart from open conflicts."""
    if repo.shared is None:
        return ()
    words = "diff-index", "--cached", "-z", "--no-renames", "--ita-invisible-in-index", "--diff-filter=u"
    if (done := repo.refs.attempt(*words, "HEAD", "--")).returncode:  # there is no commit yet
        done = repo.refs.attempt(*words, hashlib.new(repo.hash, b"tree 0\0").hexdigest())
    return as_edits(done.stdout.split(b"\0")[:-1])


def changed(repo: Repository, earlier: Iterable[Edit]) -> Iterator[Edit]:
    """The entries that differ, and that were or are staged. Those that only follow HEAD are no one's work."""
    was, now = ({edit.path: edit for edit in edits} for edits in (earlier, listed(repo)))
    if was == now:
        return
    entries = _entries(repo)
    for path in sorted(was.keys() | now.keys()):
        old = was[path].after if path in was else now[path].before
        if old != entries.get(path) and repo.file(path).is_relative_to(repo.root):
            yield Edit(path, old, entries.get(path))


def make(repo: Repository, wanted: Sequence[Edit]) -> tuple[set[bytes], set[bytes]]:
    """The paths whose entries it set, and those left alone because someone has staged something else since."""
    if not wanted:
        return set(), set()
    entries = _entries(repo)
    due = [steps[-1] for path, steps in by_file(wanted).items() if entries.get(path) != steps[-1].after]
    clashes = {edit.path for edit in due if entries.get(edit.path) != edit.before}
    if made := {edit.path: edit.after for edit in due if edit.path not in clashes}:
        repo.refs("update-index", "-z", "--index-info", stdin=terminated(repo.index_lines(made)))
    return set(made), clashes


def backwards(steps: Sequence[Edit]) -> list[Edit]:
    return [Edit(step.path, step.after, step.before) for step in reversed(steps)]


def names_of(repo: Repository, paths: Collection[bytes]) -> list[str]:
    return [f"what was staged of {repo.name(path)}" for path in sorted(paths)]


def _entries(repo: Repository) -> dict[bytes, Version]:
    records = (record.split(b"\t", 1) for record in repo.refs.records("ls-files", "-z", "--stage"))
    return {path: facts[:-2].decode() for facts, path in records if facts.endswith(b" 0")}
