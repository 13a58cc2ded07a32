-- Format 2. The rows' JSON is rewritten in format2.py.

-- A process of format 1 that was idle with the ledger open must not write afterwards. It reads `job` to lock any run.
ALTER TABLE runs RENAME COLUMN job TO offer;

-- Where a run's workers must be able to work, typed in domain/routes.py. Empty if anywhere will do.
ALTER TABLE runs ADD COLUMN place TEXT NOT NULL DEFAULT '';
DROP INDEX runs_due;
CREATE INDEX runs_due ON runs (queue, place, due) WHERE due IS NOT NULL;
CREATE INDEX runs_by_route ON runs (queue, place) WHERE ended IS NULL AND place <> '';

-- Whose memory a run is part of: see domain/runs.py.
ALTER TABLE runs ADD COLUMN owner TEXT NOT NULL DEFAULT '';

-- The body is typed in domain/outages.py.
CREATE TABLE outages (
  provider TEXT PRIMARY KEY,
  body TEXT NOT NULL
);

-- The merge queue. The bodies are typed in domain/merges.py.
CREATE TABLE merges (
  run TEXT NOT NULL,
  task TEXT NOT NULL,
  position INTEGER NOT NULL,
  files BYTEA,  -- those that the patch changes, while it waits for a verdict
  held BYTEA,  -- those whose conflicts its task was sent to resolve
  body BYTEA,  -- NULL while it does so
  verdict BYTEA,
  PRIMARY KEY (run, task)
);
ALTER TABLE check_results ADD COLUMN body TEXT;
ALTER TABLE check_results ADD COLUMN seconds DOUBLE PRECISION;

-- For runs on a remote: see remotes.py.
CREATE TABLE tips (
  run TEXT PRIMARY KEY,
  tip TEXT NOT NULL
);
CREATE TABLE packs (
  run TEXT NOT NULL,
  head TEXT NOT NULL,
  body BYTEA NOT NULL,
  PRIMARY KEY (run, head)
);

-- The outbox. The body is typed in domain/notices.py. No column holds a target, only digests of them.
CREATE TABLE notices (
  id TEXT PRIMARY KEY,
  run TEXT NOT NULL,
  seq INTEGER NOT NULL,
  audience TEXT NOT NULL,
  due DOUBLE PRECISION NOT NULL,
  tries INTEGER NOT NULL,
  reached TEXT NOT NULL,
  body TEXT NOT NULL
);

-- The value of `ended` when the run's refs and worktrees were last tidied.
ALTER TABLE runs ADD COLUMN tidied DOUBLE PRECISION NOT NULL DEFAULT 0;
CREATE INDEX runs_untidy ON runs (workspace) WHERE ended <> tidied;
-- A session's limit or a named budget. The body is typed in ceilings.py.
CREATE TABLE ceilings (
  key TEXT PRIMARY KEY,
  body TEXT NOT NULL
);

-- An empty workspace, budget or model stands for none. The figures are those of `Tally` in rows.py.
CREATE TABLE totals (
  day TEXT NOT NULL,
  workspace TEXT NOT NULL,
  budget TEXT NOT NULL,
  model TEXT NOT NULL,
  cost DOUBLE PRECISION NOT NULL,
  tokens BIGINT NOT NULL,
  unpriced BIGINT NOT NULL,
  model_calls BIGINT NOT NULL,
  input_tokens BIGINT NOT NULL,
  output_tokens BIGINT NOT NULL,
  cached_tokens BIGINT NOT NULL,
  unconfirmed_tokens BIGINT NOT NULL,
  lease_expiries BIGINT NOT NULL,
  task_retries BIGINT NOT NULL,
  model_retries BIGINT NOT NULL,
  PRIMARY KEY (day, workspace, budget, model)
);

-- What a search of runs reads. See search.py.
CREATE TABLE run_words (
  run TEXT PRIMARY KEY,
  workspace TEXT,
  created DOUBLE PRECISION NOT NULL,
  words TEXT NOT NULL
);
CREATE INDEX run_words_by_age ON run_words (workspace, created);
CREATE INDEX runs_by_status ON runs (workspace, status, created);
