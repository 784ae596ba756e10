CREATE TABLE rulebooks (
    name TEXT PRIMARY KEY,
    version INTEGER NOT NULL DEFAULT 0,  -- goes up whenever the set of active rules changes
    revision INTEGER NOT NULL DEFAULT 0, -- goes up with any change that other processes must read
    policy TEXT NOT NULL DEFAULT '{}',   -- JSON
    learned_through INTEGER NOT NULL DEFAULT 0 -- the last recorded call that learning has read
);

CREATE TABLE rules (
    rulebook TEXT NOT NULL REFERENCES rulebooks (name) ON DELETE CASCADE,
    id TEXT NOT NULL,         -- a hash of the body
    body TEXT NOT NULL,       -- JSON
    status TEXT NOT NULL,     -- active, shadow, pending, rejected or rolled back
    actor TEXT NOT NULL,      -- who gave it that status: user or onward
    reason TEXT NOT NULL,
    changed_at REAL NOT NULL,
    provenance TEXT NOT NULL, -- JSON: where it came from, and what each stage found
    outcomes TEXT NOT NULL,   -- its latest outcomes, oldest first: 1 for it, 0 against it
    tested_at REAL NOT NULL,  -- when it last had one
    blocks INTEGER NOT NULL,  -- calls that it has blocked since then
    PRIMARY KEY (rulebook, id)
);

CREATE TABLE rule_events ( -- the audit trail, from which any version can be made again
    id INTEGER PRIMARY KEY,
    rulebook TEXT NOT NULL REFERENCES rulebooks (name) ON DELETE CASCADE,
    version INTEGER NOT NULL, -- the rulebook's, after the event
    rule TEXT,                -- NULL for a change of the policy
    status TEXT NOT NULL,
    actor TEXT NOT NULL,
    reason TEXT NOT NULL,
    at REAL NOT NULL
);
CREATE INDEX rule_events_by_rulebook ON rule_events (rulebook);

CREATE TABLE operators ( -- tools as they were last described
    rulebook TEXT NOT NULL REFERENCES rulebooks (name) ON DELETE CASCADE,
    name TEXT NOT NULL,
    description TEXT NOT NULL,
    parameters TEXT NOT NULL, -- JSON Schema
    read_only INTEGER,        -- NULL if the tool does not say
    PRIMARY KEY (rulebook, name)
);

CREATE TABLE recorded_calls ( -- without secrets
    id INTEGER PRIMARY KEY,
    rulebook TEXT NOT NULL REFERENCES rulebooks (name) ON DELETE CASCADE,
    run_id TEXT REFERENCES runs (id) ON DELETE CASCADE,
    episode TEXT NOT NULL,
    number INTEGER NOT NULL,  -- its place in the episode; if the first that is kept is not 0, calls are missing
    tool TEXT NOT NULL,       -- as it was sent, after any mends
    arguments TEXT NOT NULL,  -- JSON
    reply TEXT NOT NULL,
    outcome TEXT NOT NULL,    -- ok, error, blocked (by a rule) or repeat (blocked, with the reply of the same call before)
    at REAL,
    schema TEXT NOT NULL,     -- a hash of the tool's schema at that time
    path TEXT NOT NULL,       -- fast, deliberate or verify
    reason TEXT NOT NULL,     -- why it took that path, and what was done
    rules TEXT NOT NULL       -- the ids of the rules that acted, with spaces between them
);
CREATE INDEX recorded_calls_by_rulebook ON recorded_calls (rulebook);
CREATE INDEX recorded_calls_by_episode ON recorded_calls (rulebook, episode);
CREATE INDEX recorded_calls_by_run ON recorded_calls (run_id);

ALTER TABLE tool_calls ADD COLUMN mended_arguments TEXT; -- JSON: what the tool got, if a rule changed it
