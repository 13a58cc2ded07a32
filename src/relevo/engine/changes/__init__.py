"""A run's changes to files: recording them, merging them past their checks, and showing or undoing them later."""

from relevo.engine.changes.afterwards import apply, diff, discard, has_unmerged_patch, held_back
from relevo.engine.changes.undoing import undo

__all__ = ["apply", "diff", "discard", "has_unmerged_patch", "held_back", "undo"]
