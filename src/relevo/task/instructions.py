"""The workspace's AGENTS.md, or else its CLAUDE.md."""

from pathlib import Path

from relevo.domain.text import start
from relevo.settings.documents import child, error_at
from relevo.workspace.files import load

MOST_BYTES = 32_000  # every agent pays for it in every call


def read_instructions(root: Path | None) -> str:
    if root is None:
        return ""
    for name in ("AGENTS.md", "CLAUDE.md"):
        path = child(root, name)
        if path.is_file() and path.resolve().is_relative_to(root):
            try:
                text = load(path.resolve()).readable.replace("\r\n", "\n").strip()
            except OSError as error:
                raise error_at(path, None, f"cannot be read: {error.strerror}") from None
            shown = start(text, MOST_BYTES)
            return shown if shown == text else f"{shown}\n[It goes on. Read the rest with read_file: {path.name}]"
    return ""
