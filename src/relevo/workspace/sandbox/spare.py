"""A spare of a git folder that neither a mount nor the filter protects, so that deleting it loses no history."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


class Spare:
    """Made of hard links: git replaces its files and never rewrites them, so links are as good as copies."""

    def __init__(self, git: Path, folder: Path) -> None:
        self.git = git
        self._objects = os.open(git / "objects", os.O_RDONLY)  # while it is open, no new folder gets its inode
        skipped = shutil.ignore_patterns("*.lock", "*.ipc", "tmp_*")
        try:
            shutil.copytree(git, draft := folder / "draft", symlinks=True, ignore=skipped, copy_function=_link_or_copy)
            draft.rename(folder / "git")
        except OSError:
            self.close()
            raise

    def is_needed(self) -> bool:
        try:
            return not os.path.samestat(os.fstat(self._objects), (self.git / "objects").stat())
        except OSError:
            return True

    def close(self) -> None:
        os.close(self._objects)


def _link_or_copy(file: str, spare: str) -> None:
    with suppress(FileNotFoundError):  # git has just packed it
        try:
            os.link(file, spare)
        except OSError:  # such as on another file system
            shutil.copy2(file, spare)
