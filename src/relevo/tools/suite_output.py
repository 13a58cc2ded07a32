"""Reading what a test runner printed: which tests passed and failed, and the error that sums a failure up."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from relevo.domain.text import line, uncoloured

_STOPPED_EARLY = re.compile(r"(?m)^!+ (?:xdist\S* Interrupted: )?stopping after \d+ failures? !+$")  # pytest -x


class Tests(Struct, frozen=True):
    """One run of a suite. Runners always name what failed, but most only count what passed unless they are asked."""

    passes: int
    passed: tuple[str, ...] | None  # None unless each is named
    failed: tuple[str, ...]


class _Runner(NamedTuple):
    """Patterns for one runner's lines. A test's name is its pattern's groups, joined."""

    total: str  # a line of totals, which shows that the runner came to its end
    passed: str
    failed: str


_PYTEST = _Runner(
    total=r"^=* ?(?:\d+ \w+, )*\d+ (?:passed|failed|errors?|skipped)\b.* in [\d.]+s.*$",
    passed=r"^PASSED (\S.*)$",
    failed=r"^(?:FAILED|ERROR|SUBFAILED\S*(?: \(.*?\))?) ([^\s(][^\s\[]*(?:\[.*?\])?)(?: - .*)?$",
)
_UNITTEST = _Runner(
    total=r"^Ran (\d+) tests? in [\d.]+s\n\n(?:OK|FAILED)(.*)$",
    passed=r"^(\w+ \([\w.]+\))(?:\n.*)? \.\.\. ok$",
    failed=r"^(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+ \([\w.]+\).*)$",
)
_VITEST = _Runner(
    total=r"^ +Tests {2}(?:\d+ \w+|no tests).*$",
    passed=r"^ +✓ (\S+ > .*?)(?: \d+ms)?$",
    failed=r"^ FAIL {2}(\S.*)$",
)
_CARGO = _Runner(
    total=r"^test result: .*$",
    passed=r"^test (.+?)(?: \(line \d+\))?(?: - [\w ]+)? \.\.\. ok$",
    failed=r"^(?:test (.+?)(?: \(line \d+\))?(?: - [\w ]+)? \.\.\. FAILED| +process didn't exit .* \((signal: .*)\))$",
)


def read_tests(output: str) -> Tests | None:
    """The results of pytest, unittest, Vitest, Jest, Cargo or Go. None if there are none, or they are incomplete."""
    if _STOPPED_EARLY.search(text := _plain(output)):
        return None
    found = [tests for read in (_pytest, _unittest, _vitest, _jest, _cargo, _go) if (tests := read(text))]
    if not found or any(len(tests.failed) < failures for tests, failures in found):
        return None
    passes = sum(tests.passes for tests, _ in found)
    passed = tuple(name for tests, _ in found for name in tests.passed or ())
    failed = tuple(name for tests, _ in found for name in tests.failed)
    return Tests(passes, passed if len(passed) == passes else None, failed)


_Read = tuple[Tests, int] | None  # with the number of failures that the runner counted


def _counted(runner: _Runner, text: str) -> _Read:
    if not (totals := "\n".join(_matches(runner.total, text))):
        return None
    tests = Tests(_sum(r"(\d+) passed", totals), _matches(runner.passed, text), _matches(runner.failed, text))
    return tests, _sum(r"(\d+) (?:failed|errors?)\b", totals)


def _pytest(text: str) -> _Read:
    return _counted(_PYTEST, text)


def _vitest(text: str) -> _Read:
    return _counted(_VITEST, text)


def _cargo(text: str) -> _Read:
    """A test program that crashes prints no totals, so its signal counts as a failure."""
    return _counted(_CARGO, text)


def _unittest(text: str) -> _Read:
    if not (totals := re.findall(_UNITTEST.total, text, re.M)):
        return None
    endings, failed = " ".join(ending for _, ending in totals), _matches(_UNITTEST.failed, text)
    # It counts each failed subtest, and a class whose set-up failed is no test.
    failed_tests = {name.partition(")")[0] for name in failed if not name.startswith(("setUp", "tearDown"))}
    others = _sum(r"(?:skipped|expected failures)=(\d+)", endings)
    passes = max(0, sum(int(ran) for ran, _ in totals) - len(failed_tests) - others)
    return Tests(passes, _matches(_UNITTEST.passed, text), failed), _sum(r"(?:\(failures|errors)=(\d+)", endings)


def _jest(text: str) -> _Read:
    if not (totals := "\n".join(_matches(r"^Tests: +.*\d+ total$", text))):
        return None
    text = re.sub(r"(?ms)^Summary of all failing tests$.*?^Tests: ", "", text)  # which repeats them
    failed = _under(r"^ ?(?:FAIL|PASS) +(.+?)(?: \([\d.]+ m?s.*\))?$", r"^ {2}● (?!Console$)(.+)$", text)
    return Tests(_sum(r"(\d+) passed", totals), None, failed), _sum(r"(\d+) failed", totals)


def _go(text: str) -> _Read:
    """A package's line comes after its tests. Without `-v` a package that passes counts as one test."""
    passed, failed, pending, ended = list[str](), list[str](), list[tuple[str, str]](), False
    for each in text.splitlines():
        if test := re.match(r"\s*--- (PASS|FAIL): (\S+) \(", each):
            pending.append((test[1], test[2]))
        elif package := re.match(r"(ok  |FAIL)\t(\S+)\s", each):
            passed += [f"{package[2]} {name}" for result, name in pending if result == "PASS"]
            failed += [f"{package[2]} {name}" for result, name in pending if result == "FAIL"]
            if package[1] == "FAIL" and all(result == "PASS" for result, _ in pending):
                failed.append(package[2])  # it did not build, or it crashed
            elif not pending:
                passed.append(package[2])
            pending, ended = [], True
    return (Tests(len(passed), tuple(passed), tuple(failed)), 0) if ended else None


# In order of how much they tell.
_ERRORS = (
    r"^(?:FAILED|ERROR) \S+ - .+$",
    r"^[ \t]*(?:E +|Uncaught )?(?:\w+\.)*\w*(?:Error|Exception)(?: \[\w+\])?: (?!Failed to import test).+$",
    r"^(?:\S+:\d+:? (?:- )?|\S+\(\d+,\d+\): )?(?:fatal )?error(?:\[\w+\]| TS\d+)?: (?!.* failed[,:]).+$",
    r"^[ \t]*\S+\.go:\d+(?::\d+)?: .+$|^panic: .+$",
    r"^thread .* panicked at .*\n.*$",
    r"^ +● (?!Console$).+\n\n.*$",
    r"^[ \t]*(?:FAILED|FAIL:?|--- FAIL:|not ok|✖) +\S.*$",
)
# Where Vitest, Jest, Mocha, Node and unittest begin to report failures. Errors before it may be passing tests' logs.
_REPORT = re.compile(
    r"(?m)^(?: FAIL {2}\S| {2}● (?!Console$)| +\d+ failing$|✖ failing tests:$|={70}\n(?:FAIL|ERROR): )"
)
_SIGN_OFF = re.compile(r"\s*(?:g?make(?:\[\d+\])?: (?:\*\*\* \[|Leaving)|npm (?:error|ERR!)|.?ELIFECYCLE|Node\.js v)")


def error_line(output: str) -> str:
    """What went wrong, in a line. A program's last line is often only its version, or its totals."""
    text = _plain(_of_failed_packages(output))
    report = _REPORT.search(text)
    for part in (text[report.start() :], text) if report else (text,):
        for pattern in _ERRORS:
            if found := re.search(pattern, part, re.M):
                return line(found[0])
    lines = [each for each in text.splitlines() if each.strip()]
    return line(next((each for each in reversed(lines) if not _SIGN_OFF.match(each)), "".join(lines[-1:])))


_PASSED_LINE = re.compile(r"PASSED \S|\s*(?:[✓✔] |--- PASS: |=== RUN )|.* \.\.\. ok$")


def without_passes(output: str) -> str:
    """A failed run's output without the line for each test that passed, as those would crowd out what failed."""
    return "\n".join(each for each in _of_failed_packages(output).split("\n") if not _PASSED_LINE.match(_plain(each)))


def _of_failed_packages(output: str) -> str:
    """Turborepo and `pnpm -r` mix their packages' lines, each behind a label. This is what those that failed said."""
    text = uncoloured(output)
    tasks = ", ".join(_matches(r"^ ?Failed: +(\S+#.+)$", text))
    labels = [*tasks.replace("#", ":").split(", "), *_matches(r"^(\S+ \S+): Failed$", text)][:10]
    own = [each for label in labels if label for each in re.findall(rf"(?m)^{re.escape(label)}:(?: |$)(.*)", text)]
    return "\n".join(own) or output


def _plain(output: str) -> str:
    """Without colours, and without the ends of very long lines, on which a pattern could take minutes."""
    return "\n".join(each[:1000] for each in uncoloured(output).splitlines())


def _matches(pattern: str, text: str) -> tuple[str, ...]:
    return tuple("".join(found.groups("")) or found[0] for found in re.finditer(pattern, text, re.M))


def _under(heading: str, pattern: str, text: str) -> tuple[str, ...]:
    """The pattern's matches, each after the heading that it stands under."""
    _, *parts = re.split(heading, text, flags=re.M)
    sections: Iterable[tuple[str, str]] = zip(parts[::2], parts[1::2], strict=True)
    return tuple(f"{title} {name}" for title, body in sections for name in _matches(pattern, body))


def _sum(pattern: str, text: str) -> int:
    return sum(map(int, re.findall(pattern, text)))
