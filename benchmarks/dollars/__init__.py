"""What the same scripted work costs in Relevo and in the real Claude Code."""
