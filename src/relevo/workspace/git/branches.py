"""Commits, and the branch that `--branch` puts them on."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from relevo.domain.errors import UsageError
from relevo.workspace.git.conversions import uses_lfs
from relevo.workspace.git.program import Git, GitError, terminated
from relevo.workspace.git.repository import Repository

_DEFAULT_AUTHOR = {"name": "Relevo", "email": "relevo@localhost"}
_FOR_SIGNING = ("GNUPGHOME", "GPG_TTY", "SSH_AUTH_SOCK", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR")


def head(repo: Repository, branch: str | None = None) -> str | None:
    return repo.refs.lookup("rev-parse", "--verify", "-q", f"refs/heads/{branch}" if branch else "HEAD")


def tip(repo: Repository, branch: str) -> str:
    """The branch's last commit. A new branch starts at HEAD."""
    if (found := head(repo, branch)) is None:
        repo.refs.attempt("update-ref", f"refs/heads/{branch}", "HEAD", "")  # another task may be first
    return found or repo.refs.text("rev-parse", "--verify", f"refs/heads/{branch}")


def tree_of(repo: Repository, commit: str) -> str:
    return repo.git.text("rev-parse", f"{commit}^{{tree}}")


def checked_out(repo: Repository) -> str | None:
    """The branch that the user is on; empty for a detached HEAD, as in a rebase."""
    return (repo.refs.lookup("symbolic-ref", "-q", "HEAD") or "").removeprefix("refs/heads/") if repo.shared else None


def commit(repo: Repository, tree: str, parent: str | None, message: str) -> str:
    git = _as(repo.git, _DEFAULT_AUTHOR)
    return git.text("commit-tree", "--no-gpg-sign", *(["-p", parent] if parent else []), tree, stdin=message.encode())


def commit_as_user(repo: Repository, tree: str, parent: str, message: str, objects: Path | None = None) -> str:
    """In the user's name, and signed if theirs are. It is made among `objects`, if those are another repository's."""
    who = {key: repo.refs.lookup("config", f"user.{key}") or default for key, default in _DEFAULT_AUTHOR.items()}
    git = _as(repo.refs, who).using(**{name: repo.env[name] for name in _FOR_SIGNING if name in repo.env})
    git = git.using(GIT_OBJECT_DIRECTORY=objects or repo.objects)
    if repo.refs.lookup("config", "--bool", "commit.gpgsign") != "true":
        return git.text("commit-tree", "--no-gpg-sign", "-p", parent, tree, stdin=message.encode())
    try:
        return git.text("commit-tree", "--gpg-sign", "-p", parent, tree, stdin=message.encode())
    except GitError as error:
        raise GitError(f"Your commits are signed, and this could not be. Unlock your key, and retry. {error}") from None


def advance(repo: Repository, branch: str, new: str, count: int) -> bool:
    """Put the `count` commits up to `new` on the branch, if they are not there yet. False if it has moved on."""
    if repo.refs.lookup("merge-base", "--is-ancestor", new, f"refs/heads/{branch}") is not None:
        return True
    if _is_checked_out(repo, branch):
        raise GitError(f"The branch {branch} is checked out, so it cannot take a commit. Switch to another, and retry.")
    if head(repo, branch) != repo.refs.lookup("rev-parse", f"{new}~{count}"):
        return False
    repo.refs("update-ref", "-m", "relevo", f"refs/heads/{branch}", new, f"{new}~{count}")
    return True


def check_unfiltered(repo: Repository, paths: Sequence[bytes]) -> None:
    """Refuse files that need a filter. Only Git LFS's is run, so git-crypt's would be committed in clear."""
    found = repo.refs("check-attr", "-z", "--stdin", "filter", stdin=terminated(paths)).split(b"\0")[:-1]
    for name, path in dict(zip(map(os.fsdecode, found[2::3]), found[::3], strict=True)).items():
        if name == "lfs" and uses_lfs(repo):
            continue
        if name != "unspecified" and repo.refs.lookup("config", "--bool", f"filter.{name}.required") == "true":
            raise GitError(
                f"{repo.name(path)} needs git's {name} filter to be committed, and --branch does not run it."
                " Take the patch from relevo diff, or run without --branch."
            )


def check_usable(repo: Repository, branch: str) -> None:
    if repo.shared is None:
        raise UsageError(f"--branch needs a git repository, and {repo.root} is in none. Run git init, and commit.")
    others = repo.refs.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").splitlines()
    check_name(repo.refs, branch, others)
    if _is_checked_out(repo, branch):
        raise UsageError(f"The branch {branch} is checked out, and --branch leaves your files alone. Name another.")
    if not (head(repo, branch) or head(repo)):
        raise UsageError("--branch starts from your last commit, and there is none. Make one first.")


def check_name(git: Git, branch: str, others: Iterable[str]) -> None:
    ref = f"refs/heads/{branch}"
    if branch.startswith("-") or branch in ("HEAD", "@") or git.lookup("check-ref-format", ref) is None:
        raise UsageError(f"{branch!r} cannot name a git branch. Choose a name such as relevo/fix-tests.")
    for other in others:
        if other.startswith(f"{branch}/") or branch.startswith(f"{other}/"):
            raise UsageError(f"Git cannot have both the branches {other} and {branch}. Choose another name.")


def _is_checked_out(repo: Repository, branch: str) -> bool:
    return os.fsencode(f"branch refs/heads/{branch}") in repo.refs("worktree", "list", "--porcelain").splitlines()


def _as(git: Git, who: Mapping[str, str]) -> Git:
    return git.using(**{f"GIT_{role}_{key.upper()}": who[key] for role in ("AUTHOR", "COMMITTER") for key in who})
