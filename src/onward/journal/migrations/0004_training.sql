CREATE TABLE training_points ( -- a training run's curve
    run_id TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    step INTEGER NOT NULL,     -- how many updates the weights have had; those of a warm start count too
    held_out INTEGER NOT NULL, -- whether it is an evaluation after that step, and not the step itself
    phase TEXT NOT NULL,       -- baseline, warm start, GRPO or distillation
    figures TEXT NOT NULL,     -- JSON: an object of numbers, such as the reward, for each rollout or example
    seconds REAL NOT NULL,
    tokens INTEGER NOT NULL,
    cost_usd REAL NOT NULL,
    PRIMARY KEY (run_id, step, held_out)
);
