"""The root's words on the screen: each finished block is printed, and the unfinished one is live."""

from relevo.cli.output.stream import Stream
from relevo.cli.terminal import prose
from relevo.cli.terminal.screen import Screen

MOST_MARKDOWN = 100_000  # characters; a longer answer is printed as it is


class Answer:
    def __init__(self, screen: Screen, stream: Stream) -> None:
        self._screen, self._drafts = screen, stream.drafts
        self._reply = self._unprinted = self._last_whole = ""

    def advance(self) -> None:
        while self._drafts:
            draft = self._drafts[0]
            news = "".join(draft.pieces)
            draft.pieces.clear()
            self._reply += news
            self._unprinted += news
            if not draft.whole:
                if "\n" in news:
                    finished, self._unprinted = prose.split_finished(self._unprinted)
                    self._print(finished)
                return
            self._print(self._unprinted)
            self._reply, self._unprinted, self._last_whole = "", "", self._reply
            self._drafts.popleft()

    def live(self, width: int, height: int) -> list[str]:
        return prose.tail(self._unprinted, width, height) if self._unprinted.strip() else []

    def finish(self, answer: str, *, is_prose: bool) -> None:
        """Print the run's answer, unless it is what was just streamed."""
        self.advance()
        if not answer or answer == self._last_whole.strip():
            return
        if not is_prose or len(answer) > MOST_MARKDOWN:
            self._screen.gap()
            self._screen.say(answer)
        else:
            self._print(answer)

    def _print(self, source: str) -> None:
        if source.strip():
            self._screen.gap()
            self._screen.print([*prose.markdown(source, self._screen.width), ""])
