"""A run's changes to files: recording them, merging them past their checks, and showing or undoing them later.

Most of it is imported on use, so that a run pays for it only once it writes.
"""
