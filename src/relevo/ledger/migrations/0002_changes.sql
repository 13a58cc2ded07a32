-- Bodies are typed in domain/changes.py. They name git objects, and hold no file's content.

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
