"""Full-text search on SQLite FTS5."""
