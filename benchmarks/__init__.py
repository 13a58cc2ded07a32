"""Benchmarks. Run one from the checkout with `python -m benchmarks.NAME`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # for the scripted provider and the test servers
