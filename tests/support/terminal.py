"""Relevo in a real pseudo-terminal, read through a terminal emulator."""

import shlex
import time
from contextlib import suppress

import pexpect
import pyte
from support.site import PROGRAM


class Terminal:
    """`redirect` is shell text, such as `> out.txt`."""

    def __init__(self, site, *arguments, columns=80, rows=24, redirect="", **env):
        self.screen = pyte.HistoryScreen(columns, rows, history=20_000)
        self.raw, self._stream = b"", pyte.ByteStream(self.screen)
        self.process = pexpect.spawn(
            "/bin/sh",
            ["-c", f"exec {shlex.join([PROGRAM, *map(str, arguments)])} {redirect}"],
            cwd=str(site.workspace),
            env=site.env | {"TERM": "xterm-256color"} | env,
            dimensions=(rows, columns),
        )
        self.process.delaybeforesend = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.close(force=True)

    @property
    def text(self):
        """All that has scrolled away, and then the screen."""
        width = range(self.screen.columns)
        above = ["".join(row[x].data for x in width) for row in self.screen.history.top]
        return "\n".join(line.rstrip() for line in [*above, *self.screen.display]).rstrip()

    def shows(self, words, times=1):
        self.until(lambda: self.text.count(words) >= times)
        return self

    def until(self, condition):
        deadline = time.monotonic() + 40
        while not condition():
            assert time.monotonic() < deadline and (self._read() or condition()), self.text

    def press(self, keys):
        self.process.send(keys)
        return self

    def enter(self, words):
        return self.press(words + "\r")

    def status(self):
        self.until(lambda: not self._read())
        self.process.wait()
        assert "Traceback" not in self.text, self.text
        return self.process.exitstatus

    def _read(self):
        """False once the program has closed the terminal."""
        try:
            with suppress(pexpect.TIMEOUT):
                self.raw += (data := self.process.read_nonblocking(65536, 0.2))
                self._stream.feed(data)
        except pexpect.EOF:
            return False
        return True
