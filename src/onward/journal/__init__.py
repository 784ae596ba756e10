"""The SQLite record of runs, steps, model calls, tool calls and experiments: the only truth."""
