"""Checking the tools that a role or flow names."""

from collections.abc import Collection, Iterable

from relevo.settings.shapes import Fault, Place, suggestion
from relevo.settings.values import Settings


def listed(entries: Iterable[str]) -> tuple[str, ...]:
    """The entries of a list, which may also be written `a, b` without brackets."""
    return tuple(dict.fromkeys(name for entry in entries for part in entry.split(",") if (name := part.strip())))


def covers(pattern: str, name: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern


def check_tools(names: Iterable[str], known: Collection[str], settings: Settings, place: Place) -> None:
    """An MCP server's tools are not known until it starts, so any name with its prefix passes."""
    prefixes = tuple(f"{server}_" for server in (*settings.mcp, *settings.ignored_servers))
    for name in names:
        if set(name.removesuffix("*")) & set("*?[]"):
            raise Fault(place, f"has the broken pattern {name!r}: a pattern is the start of a name, then one *")
        if not name.startswith(prefixes) and not any(covers(name, tool) for tool in (*known, *prefixes)):
            raise Fault(place, f"has the unknown tool {name!r}: {suggestion(name, known)}")
