"""Submodules on a branch. Agents, merges and checks see plain folders, and only a commit has submodules again."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from relevo.domain.changes import Version, object_of
from relevo.workspace.git import branches
from relevo.workspace.git.program import GitError, terminated
from relevo.workspace.git.repository import SUBMODULE, Repository
from relevo.workspace.paths import git_folder, real


def as_folders(repo: Repository, commit: str) -> str:
    """Its tree, with each submodule's files in that one's place. One that the checkout lacks stays as it is."""
    files: dict[bytes, Version] = {}
    for path, inner, at in _checked_out(repo, commit):
        with suppress(GitError):  # it lacks that commit
            _send(inner, repo, tree := as_folders(inner, at))
            files |= {path: None} | {path + b"/" + name: version for name, version in repo.files(tree).items()}
    return repo.tree(branches.tree_of(repo, commit), files)


def committed(repo: Repository, parent: str, files: Mapping[bytes, Version], message: str, user: Repository) -> str:
    """The tree of `parent` with these files. Those in a submodule are committed there, with the settings of `user`."""
    rest = dict(files)
    for path, inner, at in _checked_out(repo, parent):
        if not (paths := [each for each in rest if each.startswith(path + b"/")]):
            continue
        _check_unfiltered(repo, paths)
        inside = {each[len(path) + 1 :]: rest.pop(each) for each in paths}
        _send(repo, inner, repo.tree(None, inside))
        tree = committed(inner, at, inside, message, user)
        if (path in rest or b".gitmodules" in rest) and not inner.files(tree):
            rest.setdefault(path, None)
        else:
            rest[path] = f"{SUBMODULE} {branches.commit_as_user(user, tree, at, message, inner.objects)}"
    return repo.tree(parent, rest)


def moved(repo: Repository, before: str, after: str) -> Iterator[tuple[Repository, str]]:
    """Each submodule that is at another commit, with that, innermost first."""
    for edit in repo.edits(before, after):
        old, new = edit.before or "", edit.after or ""
        if old.startswith(SUBMODULE) and new.startswith(SUBMODULE) and (inner := _repository_at(repo, edit.path)):
            yield from moved(inner, object_of(old), object_of(new))
            yield inner, object_of(new)


def put_on_branch(inner: Repository, branch: str, commit: str) -> None:
    """If that branch is checked out, or has other work, the name gains the commit's id."""

    def holds(later: str, earlier: str) -> bool:
        return inner.refs.lookup("merge-base", "--is-ancestor", earlier, later) is not None

    if (tip := branches.head(inner, branch)) and holds(tip, commit):
        return
    is_free = branches.checked_out(inner) != branch and (tip is None or holds(commit, tip))
    if not is_free or inner.refs.lookup("update-ref", f"refs/heads/{branch}", commit, tip or "") is None:
        inner.refs.attempt("update-ref", f"refs/heads/{branch.replace('/', '-')}-{commit[:8]}", commit)


def _checked_out(repo: Repository, commit: str) -> Iterable[tuple[bytes, Repository, str]]:
    for record in repo.git.records("ls-tree", "-r", "-d", "-z", commit):
        facts, _, path = record.partition(b"\t")
        if facts.startswith(SUBMODULE.encode()) and (inner := _repository_at(repo, path)):
            yield path, inner, facts.split()[2].decode()


def _repository_at(repo: Repository, path: bytes) -> Repository | None:
    folder = repo.file(path)
    return Repository(folder, repo.home, repo.env) if real(folder) == folder and git_folder(folder) else None


def _send(source: Repository, target: Repository, tree: str) -> None:
    if target.git.lookup("rev-list", "--objects", "--quiet", tree) is None:
        pack = source.git("pack-objects", "--revs", "--stdout", "-q", stdin=f"{tree}\n".encode())
        target.git("index-pack", "--stdin", stdin=pack)


def _check_unfiltered(repo: Repository, paths: Sequence[bytes]) -> None:
    """Git LFS would store the contents in the outer repository, where the submodule cannot find them."""
    found = repo.refs.records("check-attr", "-z", "--stdin", "filter", stdin=terminated(paths))
    for path, name in zip(found[::3], found[2::3], strict=True):
        if name not in (b"unspecified", b"unset"):
            raise GitError(
                f"{repo.name(path)} is in a submodule and needs a git filter, which --branch does not run there."
                " Take the patch from relevo diff, or run without --branch."
            )
