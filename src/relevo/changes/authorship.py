"""Telling a command's writes from the user's. No system says who wrote a file, so its words and the times decide."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from relevo.domain.changes import Change, Reach

BRIEF_SECONDS = 1  # what changes during a longer command may be the user's doing
BURST_SECONDS = 0.5  # the longest pause within a program's run of writes
_WRITES = re.compile(r"(?:>(?!&\d|\s*/dev/null\b)|\b(?:rm|mv|cp|ln|tee|touch|chmod|sed -i)\b|--output)[^;&|\n]*")
_STEP = r"\s*(?:(?:if|then|else|while|until|do|!)\s+)*(?:$|(?:{})(?:\s|$))"
_READERS = r"done|fi|for|true|false|test|\[|sleep|echo|printf|cat|ls|grep|head|tail|wc|pwd|git (?:status|diff|log|show)"
_TESTS = r"\S*pytest|\S+ -m (?:pytest|unittest)|(?:npm|pnpm|yarn|cargo|go|make) test"
_READS = re.compile(_STEP.format(_READERS))
_PLAIN = re.compile(_STEP.format(f"{_READERS}|{_TESTS}|mkdir|rm|mv|cp|ln|tee|touch|chmod"))
_FORMATS = re.compile(r"(?:\b(?:format|\w*fmt|black|isort|prettier)|--fix|--write)(?:\s|$)")


def named_by(command: str) -> tuple[str, ...]:
    writes = " ".join(_WRITES.findall(command))
    return (*re.findall(r"[\w./-]+", writes), *(name for _, name in re.findall(r"""(["'])(.+?)\1""", writes)))


def only_reads(command: str) -> bool:
    return bool(command) and all(map(_READS.match, _steps(command))) and not _WRITES.search(command)


def reach_of(command: str) -> Reach:
    steps = _steps(command)
    if all(map(_PLAIN.match, steps)) and not re.search(r"[$*?{\\]", "".join(_WRITES.findall(command))):
        return "named"
    return "formats" if _FORMATS.search(steps[0]) else "any"


def own_files(change: Change, root: Path, written: Mapping[Path, Collection[float]], ended: float) -> set[Path]:
    """Those of the files that the command surely wrote, given the times at which each was seen to be written."""
    if ended - change.started < BRIEF_SECONDS:
        return set(written)
    named = {Path(os.path.normpath(root / word)) for word in change.named} - {root, *root.parents}
    own = {file for file in written if named & {file, *file.parents} and at_either_end(file, change.started, ended)}
    if change.reach in ("any", "formats") and ended < math.inf:
        times = sorted(time for each in written.values() for time in each)
        burst = _burst(ended, reversed(times)) | _burst(change.started, times if change.reach == "formats" else ())
        own |= {file for file, each in written.items() if burst.issuperset(each)}
    return own


def at_either_end(file: Path, started: float, ended: float) -> bool:
    """Whether the file was last written just as the call began or ended. A later write could be the user's."""
    return not (os.path.lexists(file) and started + BRIEF_SECONDS < last_written(file) < ended - BRIEF_SECONDS)


def last_written(file: Path) -> float:
    """For a file that is gone, its folder tells."""
    return next(path for path in (file, *file.parents) if os.path.lexists(path)).lstat().st_ctime_ns / 1e9


def _steps(command: str) -> list[str]:
    return re.split(r"[;|\n()`]|(?<!>)&", command)


def _burst(edge: float, times: Iterable[float]) -> set[float]:
    """The writes that run on from one end of a command."""
    burst = set()
    for time in times:
        if abs(time - edge) > BURST_SECONDS:
            break
        burst.add(edge := time)
    return burst
