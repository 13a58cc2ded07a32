"""A user's folder and a workspace, to write settings, roles, plans and flows into."""

import pytest

from relevo.domain.errors import UsageError
from relevo.settings import load_settings

TOOLS = ("read_file", "write_file", "edit_file", "list_files", "search", "shell", "ask_human")
TOOLS += ("run_code", "run_tests", "git", "fetch", "sql", "recall")

SAVED_AS = {
    "clean": lambda text: text,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "padded": lambda text: "\n\n" + text.replace("\n", "  \n").rstrip(),
}


class Desk:
    def __init__(self, folder):
        self.home, self.workspace = folder / "home", folder / "project"
        self.workspace.mkdir()
        self.env = {"RELEVO_HOME": str(self.home), "HOME": str(folder)}

    def users(self, name, text):
        return write(self.home / name, text)

    def own(self, name, text):
        return write(self.workspace / ".relevo" / name, text)

    def settings(self, env=None, **overrides):
        return load_settings(self.workspace, self.env | (env or {}), overrides)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def refusal(function, *arguments, **options):
    with pytest.raises(UsageError) as raised:
        function(*arguments, **options)
    assert str(raised.value).isprintable()
    return str(raised.value)
