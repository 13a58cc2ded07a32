"""The two databases behind the ledger, and its migrations."""
