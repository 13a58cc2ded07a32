"""Reading a file of JSON lines while a program writes it."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from relevo.runners.coding_cli.program import Record


class Tail:
    def __init__(self, path: Path) -> None:
        self.path, self.offset = path, 0

    def records(self, *, ended: bool = False) -> Iterator[Record]:
        """The whole lines added since the last call. One that is no JSON object is given as its text."""
        with self.path.open("rb") as file:
            file.seek(self.offset)
            lines = file.readlines()
        for data in lines:
            if ended or data.endswith(b"\n"):
                self.offset += len(data)
                try:
                    yield msgspec.json.decode(data, type=Record)
                except ValueError:
                    yield {"type": "text", "text": data.decode(errors="replace").rstrip()}
