import re
from pathlib import Path
from typing import get_args

from relevo.domain.lifecycle import TRANSITIONS, Transition


def test_every_transition_has_a_row():
    assert {name for part in get_args(Transition) for name in get_args(part)} == TRANSITIONS.keys()


def test_the_manual_shows_the_table():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| `([\w-]+)` \| ([a-z, ]+) \| ([a-z]+) \|", page, re.M)
    assert {name: (set(sources.split(", ")), target) for name, sources, target in rows} == TRANSITIONS
