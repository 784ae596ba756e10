"""`onward fix`: from a task and a check to a patch that passes it."""
