-- Format 2. The rows' JSON is rewritten in format2.py.

-- A process of format 1 that was idle with the ledger open must not write afterwards. It reads `job` to lock any run.
ALTER TABLE runs RENAME COLUMN job TO offer;

-- The body is typed in domain/outages.py.
CREATE TABLE outages (
  provider TEXT PRIMARY KEY,
  body TEXT NOT NULL
);
