"""What was typed in earlier chats: in a file that only its owner reads, and without secrets."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import FileHistory

from relevo.domain.secrets import Secrets

_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]+)["']?\s*[=:]\s*["']?([^\s"']+)""")
_KEY = re.compile(r"\b(?:(?:sk|gsk|gh[pousr]|github_pat|glpat|xox[a-z]|hf)[-_]|AKIA|AIza|eyJ)[\w.-]{16,}")
LONGEST = 10_000  # a longer paste is data, not something to type again


class PrivateHistory(FileHistory):
    def __init__(self, path: Path, mask: Callable[[str], str]) -> None:
        super().__init__(path)
        self._path, self._mask = path, mask

    def store_string(self, string: str) -> None:
        if len(string) > LONGEST or "PRIVATE KEY" in string:
            return
        named = ({name: value} for name, value in _ASSIGNMENT.findall(string))
        safe = _KEY.sub("[secret]", Secrets({"URL": string}, *named).mask(self._mask(string)))
        with suppress(OSError):  # a full disk must not cost the message
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
            super().store_string(safe)
