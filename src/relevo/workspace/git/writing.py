"""Writing edits to the user's files. Each file is replaced at once, and doing it all again is harmless."""

import hashlib
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from relevo.domain.changes import Edit, Version
from relevo.workspace.files import inherit, write_through
from relevo.workspace.git.repository import LINK, PROGRAM, Repository


def obstructed(repo: Repository, edits: Sequence[Edit]) -> list[bytes]:
    """The paths that cannot be written, since a folder is in the file's place, or a file or link in a folder's."""
    removed = {repo.file(edit.path) for edit in edits if edit.after is None}

    def is_obstructed(file: Path) -> bool:
        for folder in _folders(repo.top, file):
            if _is_leaf(folder):
                return folder not in removed
        return not _is_leaf(file) and any(_is_leaf(each) and each not in removed for each in file.rglob("*"))

    return [edit.path for edit in edits if edit.after and is_obstructed(repo.file(edit.path))]


def write(repo: Repository, edits: Sequence[Edit]) -> None:
    """Write all the edits or, if one fails, put back those before it."""
    contents = repo.contents(version for edit in edits for version in (edit.before, edit.after))
    written = []
    try:
        for edit in sorted(edits, key=lambda edit: edit.after is not None):
            _put(repo, edit.path, edit.after, contents[edit.after])
            written.append(edit)
    except OSError:
        for edit in reversed(written):
            _put(repo, edit.path, edit.before, contents[edit.before])
        raise


def _put(repo: Repository, path: bytes, version: Version, data: bytes) -> None:
    file = repo.file(path)
    if version is None:
        file.unlink(missing_ok=True)
        with suppress(OSError):
            for folder in reversed(_folders(repo.root, file)):
                folder.rmdir()
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".relevo-{hashlib.sha256(path).hexdigest()[:12]}.tmp")  # the same name after a kill
    draft.unlink(missing_ok=True)
    try:
        if version.startswith(LINK):
            draft.symlink_to(os.fsdecode(data))
        else:
            _draft(draft, file, data, executable=version.startswith(PROGRAM))
        if file.is_dir() and not file.is_symlink():
            for folder in [*sorted(file.rglob("*"), reverse=True), file]:
                folder.rmdir()
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _draft(draft: Path, file: Path, data: bytes, *, executable: bool) -> None:
    """Git knows only whether a file is executable, so the rest of its mode, and its owner, stay as they are."""
    with draft.open("xb") as target:
        status = file.stat() if file.is_file() and not file.is_symlink() else draft.stat()
        mode = stat.S_IMODE(status.st_mode)
        if executable != bool(mode & stat.S_IXUSR):
            mode = mode | (mode & 0o444) >> 2 if executable else mode & ~0o111
        inherit(target, status, mode)
        write_through(target, data)


def _folders(top: Path, file: Path) -> list[Path]:
    """The folders between the two, outermost first."""
    return [folder for folder in reversed(file.parents) if top in folder.parents]


def _is_leaf(path: Path) -> bool:
    return path.is_symlink() or (path.exists() and not path.is_dir())
