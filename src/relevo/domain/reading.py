"""How much of a file an agent has been shown, so that it replaces none that it knows only in part."""

from msgspec import Struct

Place = tuple[int, int]  # a line and a column
Span = tuple[Place, Place | None]  # where it starts, and where the rest starts if there is any
START: Place = (1, 1)
WHOLE: Span = (START, None)


class Seen(Struct, frozen=True):
    digest: str = ""  # of the file as the agent last read or wrote it
    spans: frozenset[Span] = frozenset()

    def after(self, digest: str, shown: Span | None) -> "Seen":
        known = self.spans if digest == self.digest else frozenset()
        return Seen(digest, known | {shown} if shown else known)

    @property
    def first_unread(self) -> Place | None:
        place = START
        for start, rest in sorted(self.spans, key=lambda span: span[0]):
            if start > place:
                break
            if rest is None:
                return None
            place = max(place, rest)
        return place
