"""What the demo's model says. Each agent has a list of replies: text, or a tool's name with its arguments."""

import shlex
import shutil
import sys
from pathlib import Path

Turn = str | tuple[str, dict[str, object]]

PYTHON = Path(sys.executable).resolve()
REQUEST = "Find what this project leaves untested, add the tests, and have them reviewed."
INVENTORY = "List the project's functions, and say which have tests."
TEST = "Write tests for the functions that have none."
REVIEW = "Review the new tests against the code."

_PLAN = [
    {"name": "inventory", "role": "researcher", "objective": INVENTORY},
    {
        "name": "test",
        "role": "tester",
        "objective": TEST,
        "depends_on": ["inventory"],
        "check": shlex.join([PYTHON.name, "-B", "-m", "unittest"]),
    },
    {"name": "review", "role": "reviewer", "objective": REVIEW, "depends_on": ["test"]},
]
_TESTS = """\
import unittest

from prices import shipping, subtotal, total


class Prices(unittest.TestCase):
    def test_subtotal(self):
        self.assertEqual(subtotal([(250, 2), (1000, 1)]), 1500)

    def test_shipping_at_the_threshold(self):
        self.assertEqual(shipping(5000), 495)

    def test_total(self):
        self.assertEqual(total([(1000, 1)]), 1495)
"""

SCRIPT: dict[str, list[Turn]] = {
    REQUEST: [
        ("delegate", {"tasks": _PLAN}),
        "`prices.py` had three functions and no tests. `test_prices.py` now covers all three, and passes. "
        "The review found one gap: an empty order is charged 4.95 for shipping, and no test says whether it should be.",
    ],
    INVENTORY: [
        *([("list_files", {})] if shutil.which("git") else []),  # that tool needs git
        ("read_file", {"path": "prices.py"}),
        "prices.py has subtotal, shipping and total. None has a test.",
    ],
    TEST: [
        ("write_file", {"path": "test_prices.py", "content": _TESTS}),
        "I added three tests in test_prices.py.",
        ("edit_file", {"path": "test_prices.py", "old": "shipping(5000), 495", "new": "shipping(5000), 0"}),
        "I added three tests, and corrected one: shipping is free at exactly 50.00.",
    ],
    REVIEW: [
        ("read_file", {"path": "test_prices.py"}),
        "The tests match the code. One gap: total([]) charges shipping, untested.",
    ],
}
KILL_AT = INVENTORY, len(SCRIPT[INVENTORY]) - 1  # the worker that first asks for this reply is killed while it waits


def next_turn(agent: str, turn: int, faults: list[str]) -> Turn:
    """The script tells of a run in which all goes to plan, so it is left as soon as something has not."""
    if faults:
        return f"The demo did not go as scripted. {'; '.join(faults)}"
    if turn >= len(SCRIPT[agent]):
        return "I could not finish: the demo's script has no more replies."
    return SCRIPT[agent][turn]
