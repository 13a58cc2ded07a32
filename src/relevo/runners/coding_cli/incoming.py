"""A reply on its way in. The model has seen masks, so its edits would not match a file that holds their secrets.

As with our own tools, a mask becomes its secret again in such a file. `changes.masks` checks what is really written.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from relevo.domain.errors import ToolError
from relevo.models.encoding import Json
from relevo.workspace import Workspace
from relevo.workspace.environment import env_files
from relevo.workspace.paths import real

FILE_TOOLS = ("Write", "Edit", "Read", "Glob", "Grep")  # Claude Code's; our own `shell` runs its commands

_SECTION = re.compile(r"(?=\*\*\* (?:\w+ File: |Move to: |End Patch))")
_UPDATE = re.compile(r"\*\*\* Update File: (.+?)(?:\n|\\n)")
_ADDED_LINE = re.compile(r"(?:\n|\\n)\+.*?(?=\n|\\n|$)")
_QUOTING = re.compile(r"[\"'`$\\\n]")


class Incoming:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._secrets = workspace, workspace.secrets
        self._held: dict[int, list[str]] = {}  # the arguments so far, by their block

    def passed(self, event: Json) -> Iterator[Json]:
        """What the program gets in place of this event."""
        match event:
            case {"type": "content_block_start", "content_block": {"type": "tool_use"} as block, "index": index}:
                if block.get("name") in FILE_TOOLS:
                    self._held[index] = [json.dumps(block["input"])] if block.get("input") else []
                    event = event | {"content_block": block | {"input": {}}}
            case {"type": "content_block_delta", "delta": {"partial_json": piece}, "index": index} if (
                index in self._held
            ):
                self._held[index].append(piece)
                event = _arguments(index, "")  # so that a long file does not look like a stalled stream
            case {"type": "content_block_stop", "index": index} if index in self._held:
                yield _arguments(index, self._file_arguments(self._in_worktree("".join(self._held.pop(index)))))
            case {"type": "response.output_item.done", "item": {"type": "custom_tool_call", "input": script} as item}:
                event = event | {"item": item | {"input": self._patched(script)}}
            case {"type": "response.output_item.done", "item": {"type": "function_call", "arguments": given} as item}:
                event = event | {"item": item | {"arguments": self._patched(given)}}
        yield event

    def _in_worktree(self, given: str) -> str:
        """Commands may show the checkout's path, where the program's own tools must not go."""
        root, checkout = self._workspace.root, self._workspace.checkout
        with suppress(ValueError, TypeError):
            arguments = dict(json.loads(given))
            name = "file_path" if "file_path" in arguments else "path"
            path = Path(arguments.get(name) or "")
            if checkout and path.is_relative_to(checkout) and not path.is_relative_to(root):
                return json.dumps(arguments | {name: str(root / path.relative_to(checkout))})
        return given

    def _file_arguments(self, given: str) -> str:
        if not self._secrets.has_mask(given):
            return given
        try:
            arguments = json.loads(given)
            original = self._original(arguments.get("file_path", ""))
            for name in {"content", "old_string", "new_string"} & set(arguments):
                arguments[name] = self._secrets.restore(arguments[name], original)
        except (ToolError, ValueError, AttributeError, TypeError) as error:
            return json.dumps({"not_run": str(error)})
        return json.dumps(arguments)

    def _patched(self, text: str) -> str:
        """Codex edits with patches, inside a script or a command. Each section of one names its file."""
        return "".join(map(self._section, _SECTION.split(text))) if self._secrets.has_mask(text) else text

    def _section(self, section: str) -> str:
        if update := _UPDATE.match(section):
            with suppress(ToolError):
                # The patch may run in another folder. A secret among the lines that it must match is there too.
                matched = self._secrets.restore(_ADDED_LINE.sub("", section), self._original(update[1].strip()))
                restored = self._secrets.restore(section, matched)
                if _QUOTING.findall(restored) == _QUOTING.findall(section):  # or the secret would change the script
                    return restored
        return section

    def _original(self, name: str) -> str:
        """The file as it stands, if the program could read it anyway."""
        root = real(self._workspace.root)
        with suppress(OSError, ValueError):
            path = real(root / name)
            if path.is_relative_to(root) and path.is_file() and path not in map(real, env_files(root)):
                return path.read_text(encoding="utf-8", errors="replace")
        return ""


def _arguments(index: int, text: str) -> Json:
    return {"type": "content_block_delta", "index": index, "delta": {"type": "input_json_delta", "partial_json": text}}
