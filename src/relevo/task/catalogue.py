"""Listing skills and roles in a prompt at a bounded cost, however many there are."""

from collections.abc import Mapping

from relevo.domain.text import line, start

SKILLS, ROLES = "artifact:skills", "artifact:roles"  # where `read_file` finds the whole of each list
SHORTEST_DESCRIPTION = 60


def listing(described: Mapping[str, str], room: int, address: str, separator: str = "\n") -> str:
    """Each name with its description, in about `room` bytes. Past that: shorter ones, names alone, then fewer names."""
    whole = separator.join(f"{name}: {description}" for name, description in described.items())
    if len(whole.encode()) <= room:
        return whole
    share = (room - sum(len(name.encode()) + 4 for name in described)) // len(described)
    if share >= SHORTEST_DESCRIPTION:
        shown = separator.join(f"{name}: {line(start(text, share + 4), share)}" for name, text in described.items())
    else:
        names = ", ".join(described)
        shown = names if len(names.encode()) <= room else start(names, room).rpartition(", ")[0] + ", …"
    return f"{shown}{separator}[All {len(described):,} in full, with read_file: {address}]"
