"""Snapshots, merges and worktrees, made with git's plumbing. All of it blocks, so callers use a thread."""
