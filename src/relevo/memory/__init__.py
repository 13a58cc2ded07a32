"""Semantic memory. The ledger is the truth: the index holds no text, and is brought up to date when it is searched."""
