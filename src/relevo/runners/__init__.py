"""The ways to do a task."""
