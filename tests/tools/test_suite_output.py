"""The files in suite_outputs/ are what pytest 8, unittest, Vitest 3, Jest 29, Cargo and Go printed for one small suite.

Before, `tax` and `vat` pass and `fee` fails. Then `tax` fails too, or `vat` is removed, or the file has a syntax error.
"""

import re
import time
from pathlib import Path

import pytest

from relevo.changes.checks import Ran, compare
from relevo.tools.suite_output import error_line, read_tests, without_passes
from relevo.workspace import Finished

every_runner = pytest.mark.parametrize(
    "runner", ["pytest", "pytest-plain", "unittest", "vitest", "jest", "cargo", "go"]
)


def printed(runner):
    _, *parts = re.split(r"(?m)^%%% (\w+)\n", (Path(__file__).parent / f"suite_outputs/{runner}.txt").read_text())
    return dict(zip(parts[::2], parts[1::2], strict=True))


def judged(runner, after, before="before"):
    outputs = printed(runner)
    return compare("test", *(Ran(Finished(1, ""), read_tests(outputs[each])) for each in (before, after)))


@every_runner
def test_an_old_failure_is_excused_and_named(runner):
    found = judged(runner, "before")
    assert (found.says, found.ran.tests.passes) == ("no worse", 2)
    assert [caveat.kind for caveat in found.caveats] == ["old-failures"] and "fee" in found.caveats[0].text.lower()


@every_runner
def test_an_old_failure_excuses_no_new_one(runner):
    found = judged(runner, "worse")
    assert found.says == "broken" and ["tax" in name.lower() for name in found.newly_failing] == [True]


@every_runner
def test_an_old_failure_excuses_no_syntax_error(runner):
    assert judged(runner, "unparsable").says == "broken"


@every_runner
def test_a_suite_in_which_nothing_passes_judges_nothing(runner):
    assert judged(runner, "unparsable", before="unparsable").says == "nothing"


@every_runner
def test_a_removed_test_is_named_or_else_counted(runner):
    removed = judged(runner, "removed").caveats[-1]
    expected = ": 1, " if runner in ("pytest-plain", "jest") else "vat"
    assert removed.kind == "removed-tests" and expected in removed.text.lower()


@every_runner
def test_colours_and_crlf_change_nothing(runner):
    plain = printed(runner)["worse"]
    assert read_tests(plain.replace("\n", "\x1b[0m\r\n\x1b[31m")) == read_tests(plain)


@every_runner
def test_a_failure_is_summed_up_by_its_error(runner):
    outputs = printed(runner)
    assert "fee" in error_line(outputs["before"]).lower()
    assert re.search(r"SyntaxError|unclosed|expected|Failed to parse|Parse failure", error_line(outputs["unparsable"]))


def test_a_failure_that_is_counted_and_not_named_cannot_be_compared():
    assert read_tests("F.\n1 failed, 1 passed in 0.01s\n") is None


TURBO = """@x/a:test: Error: logged
@x/b:test:   ✔ passes
@x/b:test: TypeError: no tag
@x/a:test:   ✔ passes too
Failed:    @x/b#test

 ERROR  run failed: command  exited (1)
"""


def test_the_packages_that_pass_do_not_crowd_out_the_one_that_fails():
    assert without_passes(TURBO) == "TypeError: no tag"


@pytest.mark.parametrize(
    ("output", "error"),
    [
        (
            "  throw err;\n\nError: Cannot find module 'heron'\n  at x\n\nNode.js v20.1.0\n",
            "Error: Cannot find module 'heron'",
        ),
        ("a.c:3:5: error: expected ';'\nmake: *** [Makefile:2: a.o] Error 1\n", "a.c:3:5: error: expected ';'"),
        ("the limit is 5\nmake: *** [Makefile:2: test] Error 1\n", "the limit is 5"),
        ("Error: logged\n\n FAIL  a.test.ts > tag\nAssertionError: 26 != 27\n", "AssertionError: 26 != 27"),
        ("Error: logged\n  1 failing\n\n  1) tag:\n     TypeError: no tag\n", "TypeError: no tag"),
        (TURBO, "TypeError: no tag"),
        ("lib/a test: Error: logged\nlib/b test: TypeError: no tag\nlib/b test: Failed\n", "TypeError: no tag"),
        ("", ""),
    ],
)
def test_a_programs_last_line_does_not_stand_for_its_error(output, error):
    assert error_line(output) == error


@pytest.mark.parametrize("filler", ["a.", " ", " " * 9 + "\n", "1 a, ", "a:1:", "FAILED a["])
def test_a_megabyte_of_odd_output_is_read_quickly(filler):
    output, started = (filler * (2000 // len(filler)) + "\n") * 500, time.process_time()
    assert read_tests(output) is None and len(error_line(output)) <= 200
    assert time.process_time() - started < 3
