"""Work as it happens, for those outside: traces and live text."""
