"""Which sockets listen on this machine, by inode, as Linux lists them."""

from pathlib import Path

TABLES = Path("/proc/net")


def tcp_listeners(port: int) -> set[int]:
    rows = (row.split() for table in TABLES.glob("tcp*") for row in table.read_text().splitlines())
    return {int(row[9]) for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")}


def abstract_sockets(name: bytes) -> set[int]:
    rows = (row.split(maxsplit=7) for row in (TABLES / "unix").read_bytes().splitlines())
    return {int(row[6]) for row in rows if row[7:] == [b"@" + name.replace(b"\0", b"@")]}
