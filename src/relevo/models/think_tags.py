"""Some servers leave a model's thinking at the start of its text, between `<think>` tags."""

OPEN, CLOSE = "<think>", "</think>"


class ThinkTags:
    def __init__(self) -> None:
        self._held, self._inside, self._thought, self._past = "", False, False, False

    def without_thinking(self, piece: str) -> str:
        """What can be shown now of a text that comes in pieces."""
        if self._past:
            return piece
        self._held += piece
        if not self._thought and self._held.lstrip().startswith(OPEN):
            self._inside = self._thought = True
        if self._inside:
            _, closed, after = self._held.partition(CLOSE)
            self._held, self._inside = after if closed else self._held[-len(CLOSE) :], not closed
        start = self._held.lstrip()
        if self._inside or not start or (not self._thought and OPEN.startswith(start)):
            return ""
        self._past = True
        return start if self._thought else self._held

    def rest(self) -> str:
        """At the end, what only looked like the start of a tag."""
        held = "" if self._past or self._thought else self._held
        self._past = True
        return held
