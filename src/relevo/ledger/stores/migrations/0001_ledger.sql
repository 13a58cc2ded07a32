-- Columns hold what queries filter on. The rest of a row is JSON text, typed in rows.py and domain/.

CREATE TABLE migrations (version INTEGER PRIMARY KEY);

CREATE TABLE sessions (
  id TEXT PRIMARY KEY,
  max_cost DOUBLE PRECISION,
  max_tokens BIGINT,
  condemned INTEGER NOT NULL DEFAULT 0  -- gc is discarding its files, so nothing may continue it
);

CREATE TABLE runs (
  id TEXT PRIMARY KEY,
  session TEXT NOT NULL,
  key TEXT,
  workspace TEXT,
  created DOUBLE PRECISION NOT NULL,
  status TEXT NOT NULL,
  queue TEXT,  -- NULL unless the run was handed to workers
  due DOUBLE PRECISION,  -- from when one of its tasks can be claimed
  job BIGINT,  -- on PostgreSQL, the job that tells workers so
  ended DOUBLE PRECISION,
  state TEXT NOT NULL
);
CREATE UNIQUE INDEX runs_by_key ON runs (key) WHERE key IS NOT NULL;
CREATE INDEX runs_by_age ON runs (created);
CREATE INDEX runs_by_session ON runs (session, created);
CREATE INDEX runs_by_workspace ON runs (workspace, created);
CREATE INDEX runs_by_end ON runs (ended) WHERE ended IS NOT NULL;
CREATE INDEX runs_due ON runs (queue, due) WHERE due IS NOT NULL;
CREATE INDEX runs_unfinished ON runs (created) WHERE ended IS NULL;

-- Apart from runs and tasks, so that a turn does not write the long texts again.
CREATE TABLE requests (
  run TEXT PRIMARY KEY,
  fingerprint TEXT NOT NULL,
  body TEXT NOT NULL
);

CREATE TABLE tasks (
  run TEXT NOT NULL,
  name TEXT NOT NULL,
  position INTEGER NOT NULL,
  priority INTEGER NOT NULL,
  status TEXT NOT NULL,
  claim INTEGER NOT NULL,
  worker TEXT,  -- set while it runs
  retry_at DOUBLE PRECISION,
  state TEXT NOT NULL,
  spec TEXT NOT NULL,
  outcome TEXT,
  PRIMARY KEY (run, name)
);
CREATE INDEX tasks_ready ON tasks (run, priority DESC, position) WHERE status = 'ready';
CREATE INDEX tasks_delayed ON tasks (run, retry_at) WHERE retry_at IS NOT NULL;
CREATE INDEX tasks_held ON tasks (worker) WHERE worker IS NOT NULL;
CREATE INDEX tasks_dead ON tasks (run) WHERE status = 'failed';

CREATE TABLE dependencies (
  run TEXT NOT NULL,
  task TEXT NOT NULL,
  needs TEXT NOT NULL,
  PRIMARY KEY (run, task, needs)
);
CREATE INDEX dependents ON dependencies (run, needs, task);

CREATE TABLE events (
  run TEXT NOT NULL,
  seq INTEGER NOT NULL,
  body TEXT NOT NULL,
  PRIMARY KEY (run, seq)
);

CREATE TABLE messages (
  run TEXT NOT NULL,
  task TEXT NOT NULL,
  position INTEGER NOT NULL,
  body BYTEA NOT NULL,
  PRIMARY KEY (run, task, position)
);

CREATE TABLE artifacts (
  run TEXT NOT NULL,
  address TEXT NOT NULL,
  body BYTEA NOT NULL,
  PRIMARY KEY (run, address)
);

CREATE TABLE questions (
  id TEXT PRIMARY KEY,
  run TEXT NOT NULL,
  task TEXT NOT NULL,
  call TEXT NOT NULL,
  body TEXT NOT NULL,
  answer TEXT
);
CREATE UNIQUE INDEX questions_by_call ON questions (run, task, call);
CREATE INDEX questions_open ON questions (run) WHERE answer IS NULL;

CREATE TABLE locks (
  run TEXT NOT NULL,
  task TEXT NOT NULL,
  path TEXT NOT NULL,
  shared INTEGER NOT NULL
);
CREATE INDEX locks_by_task ON locks (run, task);

CREATE TABLE workers (
  id TEXT PRIMARY KEY,
  seen DOUBLE PRECISION NOT NULL,
  expires DOUBLE PRECISION NOT NULL,
  body TEXT NOT NULL
);

-- The bodies below are typed in domain/changes.py. They name git objects, and hold no file's content.
CREATE TABLE changes (
  run TEXT NOT NULL,
  id TEXT NOT NULL,
  task TEXT NOT NULL,
  workspace TEXT NOT NULL,
  position INTEGER,  -- NULL until the change is over
  body BYTEA NOT NULL,
  PRIMARY KEY (run, id)
);
CREATE INDEX changes_open ON changes (workspace) WHERE position IS NULL;

CREATE TABLE work (
  run TEXT NOT NULL,
  task TEXT NOT NULL,
  claim INTEGER NOT NULL,
  body BYTEA NOT NULL,
  PRIMARY KEY (run, task)
);

CREATE TABLE check_results (
  run TEXT NOT NULL,
  key TEXT NOT NULL,  -- a digest of the tree, the command and the run's options
  passed INTEGER NOT NULL,
  output TEXT NOT NULL,
  PRIMARY KEY (run, key)
);
