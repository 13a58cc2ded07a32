"""A run's changes to files: recording them, merging them past their checks, and showing or undoing them later."""

from relevo.changes.patches import apply, diff, discard, discard_task, has_changes, has_unmerged_patch, held_back
from relevo.changes.undo import count_deleted, lost, redo, undo

__all__ = [
    "apply",
    "count_deleted",
    "diff",
    "discard",
    "discard_task",
    "has_changes",
    "has_unmerged_patch",
    "held_back",
    "lost",
    "redo",
    "undo",
]
