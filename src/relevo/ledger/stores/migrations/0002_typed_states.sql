-- Format 2. The rows' JSON is rewritten in format2.py.

-- A process of format 1 that was idle with the ledger open must not write afterwards. It reads `job` to lock any run.
ALTER TABLE runs RENAME COLUMN job TO offer;
