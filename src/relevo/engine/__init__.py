"""Workers, dispatch, checks and merging."""
