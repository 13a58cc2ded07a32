"""Confining a command, and ending every process that it starts."""
