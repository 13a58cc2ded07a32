"""A reply on its way in. The model has seen masks, and the program's own tools would write them into files.

As with our own tools, a mask becomes its secret again in a file that already holds it. Any other call with a mask is
replaced by one that fails with the reason.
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
ONLY_IN_PATCHES = "This holds a mask, not the secret itself, so it was not run. Leave the mask out."

_SECTION = re.compile(r"(?=\*\*\* (?:\w+ File: |Move to: |End Patch))")
_UPDATE = re.compile(r"\*\*\* Update File: (.+?)(?:\n|\\n)")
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
                event = event | {"item": item | {"input": self._script(script)}}
            case {"type": "response.output_item.done", "item": {"type": "function_call", "arguments": given} as item}:
                event = event | {"item": item | {"arguments": self._call_arguments(given)}}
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

    def _script(self, script: str) -> str:
        try:
            return self._patched(script)
        except ToolError as error:
            return f"throw new Error({json.dumps(str(error))})"

    def _call_arguments(self, given: str) -> str:
        try:
            return self._patched(given)
        except ToolError as error:
            return json.dumps({"not_run": str(error)})

    def _patched(self, text: str) -> str:
        """Codex edits with patches, inside a script or a command. Each section of one names its file."""
        if not self._secrets.has_mask(text):
            return text
        sections = _SECTION.split(text)
        for number, section in enumerate(sections):
            if not self._secrets.has_mask(section):
                continue
            if not (update := _UPDATE.match(section)):
                raise ToolError(ONLY_IN_PATCHES)
            sections[number] = self._secrets.restore(section, self._original(update[1].strip()))
            if _QUOTING.findall(sections[number]) != _QUOTING.findall(section):  # the secret would change the script
                raise ToolError(ONLY_IN_PATCHES)
        return "".join(sections)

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
