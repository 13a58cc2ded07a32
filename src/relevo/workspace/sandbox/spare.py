"""A spare of a git folder that the sandbox cannot protect, so that deleting it loses no history."""

import os
import shutil
import tempfile
from pathlib import Path


class Spare:
    """Made of hard links: git replaces its files and never rewrites them, so links are as good as copies."""

    def __init__(self, git: Path, keep_in: Path) -> None:
        self.git = git
        self._objects = os.open(git / "objects", os.O_RDONLY)  # while it is open, no new folder gets its inode
        keep_in.mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix="spare-", dir=keep_in))
        try:
            os.link(git / "HEAD", self._folder / "HEAD")  # fails at once on another file system
            skipped = shutil.ignore_patterns("*.lock", "*.ipc", "tmp_*")
            shutil.copytree(git, self._folder / ".git", symlinks=True, ignore=skipped, copy_function=os.link)
        except OSError:
            self.close()
            raise

    def is_needed(self) -> bool:
        try:
            return not os.path.samestat(os.fstat(self._objects), (self.git / "objects").stat())
        except OSError:
            return True

    def put_back(self) -> None:
        (self._folder / ".git").rename(self.git)

    def close(self) -> None:
        os.close(self._objects)
        shutil.rmtree(self._folder, ignore_errors=True)
