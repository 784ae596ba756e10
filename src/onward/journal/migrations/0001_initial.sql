CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    parent_id TEXT REFERENCES runs (id) ON DELETE CASCADE,
    job TEXT NOT NULL,
    status TEXT NOT NULL,
    reason TEXT NOT NULL DEFAULT '',  -- why it stopped
    path TEXT,                        -- the project, for a job that has one
    settings TEXT NOT NULL,           -- JSON, without secrets
    facts TEXT NOT NULL DEFAULT '{}', -- JSON: what the job settled once, such as its snapshot and its result
    started_at REAL NOT NULL,         -- Unix time
    seconds REAL NOT NULL DEFAULT 0   -- the time for which it has been driven
);
CREATE INDEX runs_by_parent ON runs (parent_id);

CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    role TEXT NOT NULL,      -- system, user, assistant or tool
    text TEXT NOT NULL,      -- always whole
    shown_chars INTEGER,     -- set when a prompt has only its head and tail
    step INTEGER,            -- with shown_chars, the step to which the prompt points for the rest
    call_id TEXT,            -- the provider's id of the call that a tool message answers
    is_error INTEGER NOT NULL DEFAULT 0,
    native TEXT,             -- JSON: signed thinking, and whatever else a provider wants back unchanged
    digest BLOB              -- set on text that may recur, so that it is stored once
);
CREATE UNIQUE INDEX messages_by_digest ON messages (run_id, digest);

CREATE TABLE conversations (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    topic TEXT NOT NULL,     -- a change of topic opens a new conversation
    stable INTEGER NOT NULL, -- how many of the first messages the next conversation is likely to repeat
    opening INTEGER NOT NULL, -- how many messages it opened with, which are shown without their thinking
    summary TEXT NOT NULL    -- JSON: the last step covered, the model's text and the digest that it opened with
);
CREATE INDEX conversations_by_run ON conversations (run_id);

CREATE TABLE conversation_messages (
    conversation_id INTEGER NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    position INTEGER NOT NULL,
    message_id INTEGER NOT NULL,
    PRIMARY KEY (conversation_id, position)
) WITHOUT ROWID;

CREATE TABLE steps (
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    number INTEGER NOT NULL,
    conversation_id INTEGER NOT NULL,
    reply_id INTEGER NOT NULL,
    finished INTEGER NOT NULL DEFAULT 0, -- set once it has passed the check node
    PRIMARY KEY (run_id, number)
) WITHOUT ROWID;

CREATE TABLE model_calls (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    step INTEGER NOT NULL,
    role TEXT NOT NULL,  -- what the model was called as: agent, summariser, ...
    model TEXT NOT NULL,
    shown TEXT NOT NULL, -- JSON: the ids of the messages in the prompt, in order
    as_text INTEGER NOT NULL, -- whether their tool calls and results were spelt out as plain text
    tools_id INTEGER,    -- the message that holds the tool schemas or the reply's schema
    reply_id INTEGER NOT NULL,
    truncated INTEGER NOT NULL,
    uncached_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cost_usd REAL,       -- NULL when the price is unknown
    joules REAL,         -- NULL when the model has not been calibrated
    estimated INTEGER NOT NULL, -- whether the joules rest on CPU time and a wattage, and not on a counter
    started_at REAL NOT NULL,
    seconds REAL NOT NULL
);
CREATE INDEX model_calls_by_step ON model_calls (run_id, step);

CREATE TABLE tool_calls (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    message_id INTEGER NOT NULL, -- the reply that asked for it
    call_id TEXT NOT NULL,       -- the provider's id, which need not be unique
    name TEXT NOT NULL,
    arguments TEXT NOT NULL,     -- JSON: an object, or a string if the model's JSON was broken
    started_at REAL,             -- the intent, recorded before the tool runs
    seconds REAL,
    result_id INTEGER
);
CREATE INDEX tool_calls_by_message ON tool_calls (message_id);
CREATE INDEX tool_calls_by_name ON tool_calls (run_id, name);

CREATE TABLE instructions ( -- what the user told a run after it began
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    text TEXT NOT NULL,
    told_at REAL NOT NULL
);
CREATE INDEX instructions_by_run ON instructions (run_id);

CREATE TABLE experiments (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    number INTEGER NOT NULL,
    parent INTEGER,          -- the number of the experiment that it changes, or NULL for the original
    tool_call_id INTEGER,
    hypothesis TEXT NOT NULL,
    notes TEXT NOT NULL,
    targets TEXT NOT NULL,   -- JSON: the files and symbols that it edits
    tree TEXT,               -- its git tree in the run's store, or NULL if the edits did not apply
    patch TEXT NOT NULL,     -- an excerpt of its diff, for search
    verdict TEXT NOT NULL,
    value REAL,
    reason TEXT NOT NULL,
    tested INTEGER NOT NULL, -- whether it used up a share of the run's error rate
    finished_at REAL NOT NULL,
    UNIQUE (run_id, number)
);

CREATE VIRTUAL TABLE experiments_text USING fts5 (
    hypothesis, notes, patch, verdict, reason, content = experiments, content_rowid = id, tokenize = porter
);
CREATE TRIGGER experiments_indexed AFTER INSERT ON experiments BEGIN
    INSERT INTO experiments_text (rowid, hypothesis, notes, patch, verdict, reason)
    VALUES (new.id, new.hypothesis, new.notes, new.patch, new.verdict, new.reason);
END;
CREATE TRIGGER experiments_unindexed AFTER DELETE ON experiments BEGIN
    INSERT INTO experiments_text (experiments_text, rowid, hypothesis, notes, patch, verdict, reason)
    VALUES ('delete', old.id, old.hypothesis, old.notes, old.patch, old.verdict, old.reason);
END;

CREATE TABLE evaluations (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    experiment INTEGER,    -- 0 for the baseline, NULL for the closing measurements
    label TEXT NOT NULL,   -- its place in the run, by which a resumed run finds it again
    command TEXT NOT NULL, -- run, check, holdout or profile
    tree TEXT NOT NULL,
    seed INTEGER NOT NULL,
    value REAL,
    failure TEXT,          -- NULL if it succeeded
    metrics TEXT NOT NULL, -- JSON: wall_seconds, peak_mb and the secondary metrics
    cost_usd REAL NOT NULL,
    details TEXT NOT NULL, -- JSON
    log TEXT NOT NULL,
    set_aside INTEGER NOT NULL DEFAULT 0, -- it met an outage, so it counts only as a cost
    finished_at REAL NOT NULL
);
CREATE UNIQUE INDEX evaluations_by_label ON evaluations (run_id, label) WHERE NOT set_aside;
CREATE INDEX evaluations_by_experiment ON evaluations (run_id, experiment);

CREATE TABLE calibrations ( -- what a local model's calls take in energy on this machine
    model TEXT PRIMARY KEY,
    per_call REAL NOT NULL, -- joules, as are the next three
    per_uncached_token REAL NOT NULL,
    per_cached_token REAL NOT NULL,
    per_output_token REAL NOT NULL,
    source TEXT NOT NULL,   -- what was read, in words
    estimated INTEGER NOT NULL,
    samples INTEGER NOT NULL,
    r_squared REAL NOT NULL,
    error REAL NOT NULL,    -- the median relative error on a sample that was left out of the fit
    measured_at REAL NOT NULL
);

CREATE TABLE thread_records ( -- the working memory of users' own agents, which belongs to no run
    thread TEXT NOT NULL,     -- a hash of the app's thread id
    key TEXT NOT NULL,        -- a hash of the messages that led to the record
    value BLOB NOT NULL,      -- JSON, compressed by zlib: a conversation's opening, or evicted messages
    PRIMARY KEY (thread, key)
);
