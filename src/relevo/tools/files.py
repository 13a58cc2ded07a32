"""The tools that read, write, list and search files."""

import base64
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from relevo.domain.errors import ToolError
from relevo.domain.messages import Observation
from relevo.domain.reading import START, WHOLE, Place, Seen
from relevo.domain.text import line
from relevo.domain.threads import in_thread
from relevo.tools import images, media
from relevo.tools.context import ToolContext
from relevo.tools.near_miss import near_miss
from relevo.tools.paging import PAGE_LINES, Page, page
from relevo.tools.tool import Arguments, Tool, tool
from relevo.workspace import Workspace, files
from relevo.workspace.search import MAX_MATCHES, find, grep

Natural = Annotated[int, Meta(ge=0)]
_INLINE_BYTES = 256_000  # below this, a thread would cost more than the read


@tool(read_only=True)
async def read_file(
    path: str, context: ToolContext, offset: Natural = 1, limit: Natural = PAGE_LINES, column: Natural = 1
) -> str:
    """Read a file, image, PDF or artifact: `limit` lines (or pages) from `offset`. Line numbers are not in the text."""
    place = offset or 1, limit or PAGE_LINES, column or 1
    if path.startswith("artifact:"):
        if (text := await context.artifacts.read(path)) is None:
            raise ToolError(f"There is no {line(path)} in this run. Copy the address exactly.")
        if path.startswith(images.ADDRESS):
            return await media.show_to_agent(base64.b64decode(text), place[:2], context)
        return page([text], *place).text
    workspace = context.require_workspace()
    scratch = workspace.lasting.scratch_file(path) if workspace.lasting else None
    file = scratch or _reachable(workspace, path)
    with _explained(path):
        if file.stat().st_size <= _INLINE_BYTES:
            shown, digest = _read(file, workspace.secrets.mask, place)
        else:
            shown, digest = await in_thread(_read, file, workspace.secrets.mask, place)
    text = await media.show_to_agent(shown, place[:2], context) if isinstance(shown, bytes) else shown.text
    if not scratch:
        context.shown = None if isinstance(shown, bytes) else ((place[0], place[2]), shown.rest)
        context.observed.append(Observation("read", files.relative(workspace.root, file), digest))
    return text


def _locking_its_file(writer: Tool) -> Tool:
    def lock(arguments: Arguments, context: ToolContext) -> Path:
        workspace = context.require_workspace()
        try:
            return workspace.locate(arguments["path"])
        except ToolError:
            return workspace.root  # the call itself says why it is refused

    return replace(writer, lock=lock)


@_locking_its_file
@tool
async def write_file(path: str, content: str, context: ToolContext) -> str:
    """Create a file, or replace one that you have read in full."""
    restore = context.require_workspace().secrets.restore

    def change(current: files.Content, unread: Place | None) -> bytes:
        if unread == START:
            raise ToolError(f"{path} already exists. Read it before you replace it.")
        if unread:
            place = f"offset={unread[0]}" + (f", column={unread[1]}" if unread[1] > 1 else "")
            raise ToolError(f"You have read only part of {path}. Use edit_file, or read the rest first: {place}.")
        return current.rewritten(restore(content, current.text))

    name, warning = await _write(path, change, context)
    return f"Wrote {name}.{warning}"


@_locking_its_file
@tool
async def edit_file(path: str, old: str, new: str, context: ToolContext, all: bool = False) -> str:
    """Replace `old` with `new`. It must match exactly once, unless `all`."""
    if not old or old == new:
        raise ToolError("`old` must not be empty or the same as `new`. To create a file, use write_file.")
    secrets, count = context.require_workspace().secrets, 0

    def change(current: files.Content, unread: Place | None) -> bytes:
        nonlocal count
        if current.digest is None:
            raise ToolError(f"{path} does not exist. To create it, use write_file.")
        exact = secrets.restore(old, current.text)
        if not (count := current.count(exact)):
            raise ToolError(f"`old` was not found. {near_miss(secrets.mask(current.readable), old)}")
        return current.edited(exact, secrets.restore(new, current.text), everywhere=all)

    name, warning = await _write(path, change, context)
    return f"Edited {name}{f' in {count:,} places' if count > 1 else ''}.{warning}"


@tool(read_only=True)
async def list_files(context: ToolContext, pattern: str = "") -> str:
    """List files that git does not ignore, optionally in a folder or by glob (src/**/*.py)."""
    workspace = context.require_workspace()
    root = workspace.root
    if pattern.startswith(("/", "..")):
        pattern = "./" + files.relative(root, workspace.locate(pattern))
    private = tuple(files.relative(root, path) + "/" for path in workspace.private_paths)
    names = [name for name in await find(workspace, pattern) if not f"{name}/".startswith(private)]
    names.sort(key=lambda name: name.count("/"))
    listed, rest = sorted(names[:MAX_MATCHES]), names[MAX_MATCHES:]
    if rest:
        folders = Counter(name.rpartition("/")[0] or "." for name in rest).most_common(10)
        largest = ", ".join(f"{folder}/ ({count:,})" for folder, count in folders)
        listed.append(f"[{len(rest):,} more, most in {largest}. Narrow the pattern.]")
    return "\n".join(listed) or "No file matches."


@tool(read_only=True)
async def search(
    pattern: str, call: ToolContext, path: str = ".", context: Natural = 0, files_only: bool = False
) -> str:
    """Find lines that match a regular expression (PCRE), with `context` lines around each, in a file or folder."""
    workspace = call.require_workspace()
    target = _reachable(workspace, path)
    with _explained(path):
        target.stat()
    found = await grep(workspace, target, pattern, context=context, files_only=files_only)
    lines = found.lines or ["No match."]
    if found.more:
        lines.append(f"[{found.more:,} more. Narrow the pattern or the path.]")
    if found.too_large:
        lines.append(f"[Too large to search, so use a command: {line(', '.join(found.too_large), 500)}]")
    return "\n".join(lines)


def _read(file: Path, mask: Callable[[str], str], place: tuple[int, int, int]) -> tuple[Page | bytes, str]:
    """A page, or an image's or a PDF's bytes, and the file's digest.

    The text is masked first, or the page's edge could split a secret.
    """
    source, status = files.open_regular(file)
    with source:
        if media.is_media(os.pread(source.fileno(), media.HEAD_BYTES, 0)):
            if status.st_size > media.MOST_BYTES:
                raise ToolError(media.TOO_LARGE)
            return (data := source.read()), files.digest(data)
        if status.st_size > files.MAX_WHOLE_BYTES:
            return page(map(mask, files.stream(source)), *place), f"{status.st_size}@{status.st_mtime_ns}"
        content = files.Content.of(source.read())
    text = content.readable
    notice = "" if text == content.text else "\n[Not UTF-8: other bytes are shown as \\xNN. Edit the text around them.]"
    shown = page([mask(text)], *place)
    return Page(shown.text + notice, shown.rest), content.digest or ""


async def _write(
    path: str, change: Callable[[files.Content, Place | None], bytes], context: ToolContext
) -> tuple[str, str]:
    """`change` is given the file and where its unread part starts. Returns the file's name, and any warning."""
    workspace = context.require_workspace()
    file = _reachable(workspace, path)
    name = files.relative(workspace.root, file)

    def check_and_replace() -> str:
        if workspace.is_protected(file):
            raise ToolError(
                f"{name} is protected: a change to it would not show in the diff. "
                "Ask the user to make it, or to open the path with --allow-write."
            )
        with _explained(path):
            current = files.load(file)
            seen = context.seen.get(name, Seen(current.digest or ""))
            if current.digest and seen.digest != current.digest:
                raise ToolError(f"{name} has changed since you read it. Read it again first.")
            unread = seen.first_unread if current.text else None
            data = change(current, unread)
            files.replace(file, data)
        context.observed.append(Observation("changed", name, files.digest(data)))
        context.shown = None if unread else WHOLE
        return _if_json_broke(name, current, data)

    async with context.fence():
        return name, await in_thread(check_and_replace)


def _if_json_broke(name: str, before: files.Content, data: bytes) -> str:
    if not before.text.lstrip().startswith(("{", "[")):
        return ""
    by_line = name.lower().endswith((".jsonl", ".ndjson"))
    after = data.decode(before.encoding, "replace").removeprefix(before.bom)
    if (fault := _json_fault(after, by_line)) and not _json_fault(before.text, by_line):
        return f" It was valid JSON, and now is not: {fault}. Mend that, unless you meant it."
    return ""


def _json_fault(text: str, by_line: bool) -> str | None:
    for skipped, document in enumerate(text.split("\n") if by_line else [text]):
        try:
            if document.strip() or not by_line:
                json.loads(document, parse_int=str)
        except json.JSONDecodeError as error:
            return f"{error.msg.removesuffix(' at')} at line {skipped + error.lineno}, column {error.colno}"
        except RecursionError:
            return "it is nested too deeply"
    return None


def _reachable(workspace: Workspace, path: str) -> Path:
    file = workspace.locate(path)
    if any(map(file.is_relative_to, workspace.private_paths)):
        raise ToolError(f"{path} holds credentials or Relevo's own data, which no tool may use.")
    return file


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"{line(path)}: {error.strerror}.") from None
