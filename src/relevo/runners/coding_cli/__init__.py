"""Claude Code and Codex as runners."""
