CREATE TABLE node_results ( -- a flow run's cache, from which it also resumes
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    key TEXT NOT NULL,     -- a hash of all that the result depends on
    node TEXT NOT NULL,    -- the operator, or `director`
    result TEXT NOT NULL,  -- JSON
    tokens INTEGER NOT NULL,
    PRIMARY KEY (run_id, key)
);
