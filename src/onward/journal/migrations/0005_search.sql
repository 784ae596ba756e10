-- model, branch (the model, on another candidate than the best), sampler or combination
ALTER TABLE experiments ADD COLUMN source TEXT NOT NULL DEFAULT 'model';
-- JSON: the value of each --param
ALTER TABLE experiments ADD COLUMN params TEXT NOT NULL DEFAULT '{}';
-- JSON: the ranges that it gave the sampler
ALTER TABLE experiments ADD COLUMN ranges TEXT NOT NULL DEFAULT '{}';
-- JSON: the experiments whose edits it brings together
ALTER TABLE experiments ADD COLUMN combines TEXT NOT NULL DEFAULT '[]';
-- whether it seemed better than its parent, although it was not kept
ALTER TABLE experiments ADD COLUMN promising INTEGER NOT NULL DEFAULT 0;

CREATE TABLE proposals ( -- experiments that have no verdict yet, and so no number of their own
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    number INTEGER NOT NULL, -- its evaluations' labels begin with this
    content TEXT NOT NULL,   -- JSON
    PRIMARY KEY (run_id, number)
);
