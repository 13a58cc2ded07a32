"""Typed values and errors. No I/O."""
