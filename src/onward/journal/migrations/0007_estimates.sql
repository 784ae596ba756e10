-- An experiment's verdict may be `inconclusive`. Its pairs then go on growing, and its row is updated.
ALTER TABLE experiments ADD COLUMN gains TEXT NOT NULL DEFAULT '[]';      -- JSON: each pair's gain; a log ratio for a noisy cost
ALTER TABLE experiments ADD COLUMN estimate TEXT NOT NULL DEFAULT 'null'; -- JSON: the gain and its interval, in the metric's units

CREATE TRIGGER experiments_reindexed AFTER UPDATE ON experiments BEGIN
    INSERT INTO experiments_text (experiments_text, rowid, hypothesis, notes, patch, verdict, reason)
    VALUES ('delete', old.id, old.hypothesis, old.notes, old.patch, old.verdict, old.reason);
    INSERT INTO experiments_text (rowid, hypothesis, notes, patch, verdict, reason)
    VALUES (new.id, new.hypothesis, new.notes, new.patch, new.verdict, new.reason);
END;

CREATE TABLE checksums ( -- by which Onward notices that another program has changed a run's rows
    run_id TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    value INTEGER NOT NULL -- the sum of a hash of its row in runs, and of its experiments, proposals and evaluations
);
