"""The tools that read, write, list and search files."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from relevo.domain.errors import ToolError
from relevo.domain.messages import Observation
from relevo.domain.text import line
from relevo.domain.threads import in_thread
from relevo.tools.context import ToolContext
from relevo.tools.paging import PAGE_LINES, page
from relevo.tools.tool import Arguments, Tool, tool
from relevo.workspace import Workspace, files
from relevo.workspace.search import MAX_MATCHES, find, grep

Natural = Annotated[int, Meta(ge=0)]
_INLINE_BYTES = 256_000  # below this, a thread would cost more than the read


@tool(read_only=True)
async def read_file(
    path: str, context: ToolContext, offset: Natural = 1, limit: Natural = PAGE_LINES, column: Natural = 1
) -> str:
    """Read a text file or artifact: `limit` lines from line `offset`. The line numbers are not part of the text."""
    place = offset or 1, limit or PAGE_LINES, column or 1
    if path.startswith("artifact:"):
        if (text := await context.artifacts.read(path)) is None:
            raise ToolError(f"There is no {line(path)} in this run. Copy the address exactly.")
        return page([text], *place)
    workspace = context.require_workspace()
    file = _reachable(workspace, path)
    with _explained(path):
        if file.stat().st_size <= _INLINE_BYTES:
            text, digest = _read(file, workspace.secrets.mask, place)
        else:
            text, digest = await in_thread(_read, file, workspace.secrets.mask, place)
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
    """Create a file, or replace one that you have read."""
    restore = context.require_workspace().secrets.restore

    def change(current: files.Content, was_read: bool) -> bytes:
        if current.digest and not was_read:
            raise ToolError(f"{path} already exists. Read it before you replace it.")
        return current.rewritten(restore(content, current.text))

    return f"Wrote {await _write(path, change, context)}."


@_locking_its_file
@tool
async def edit_file(path: str, old: str, new: str, context: ToolContext) -> str:
    """Replace `old`, which must match exactly once, with `new`."""
    if not old or old == new:
        raise ToolError("`old` must not be empty or the same as `new`. To create a file, use write_file.")
    restore = context.require_workspace().secrets.restore

    def change(current: files.Content, was_read: bool) -> bytes:
        if current.digest is None:
            raise ToolError(f"{path} does not exist. To create it, use write_file.")
        return current.edited(restore(old, current.text), restore(new, current.text))

    return f"Edited {await _write(path, change, context)}."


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
async def search(pattern: str, context: ToolContext, path: str = ".") -> str:
    """Find lines that match a regular expression (PCRE), in the workspace or one file or folder."""
    workspace = context.require_workspace()
    target = _reachable(workspace, path)
    with _explained(path):
        target.stat()
    found = await grep(workspace, target, pattern)
    lines = found.lines or ["No match."]
    if found.more:
        lines.append(f"[{found.more:,} more. Narrow the pattern or the path.]")
    if found.too_large:
        lines.append(f"[Too large to search, so use a command: {line(', '.join(found.too_large), 500)}]")
    return "\n".join(lines)


def _read(file: Path, mask: Callable[[str], str], place: tuple[int, int, int]) -> tuple[str, str]:
    """A page and the file's digest. The text is masked first, or the page's edge could split a secret."""
    source, status = files.open_regular(file)
    with source:
        if status.st_size > files.MAX_WHOLE_BYTES:
            return page(map(mask, files.stream(source)), *place), f"{status.st_size}@{status.st_mtime_ns}"
        content = files.Content.of(source.read())
    text = content.readable
    notice = "" if text == content.text else "\n[Not UTF-8: other bytes are shown as \\xNN. Edit the text around them.]"
    return page([mask(text)], *place) + notice, content.digest or ""


async def _write(path: str, change: Callable[[files.Content, bool], bytes], context: ToolContext) -> str:
    workspace = context.require_workspace()
    file = _reachable(workspace, path)
    name = files.relative(workspace.root, file)

    def check_and_replace() -> None:
        if workspace.is_protected(file):
            raise ToolError(
                f"{name} is protected: a change to it would not show in the diff. "
                "Ask the user to make it, or to open the path with --allow-write."
            )
        with _explained(path):
            current = files.load(file)
            if current.digest and context.seen.get(name, current.digest) != current.digest:
                raise ToolError(f"{name} has changed since you read it. Read it again first.")
            data = change(current, name in context.seen)
            files.replace(file, data)
        context.observed.append(Observation("changed", name, files.digest(data)))

    async with context.fence():
        await in_thread(check_and_replace)
    return name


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
