"""One full-text index, for history and for documents."""
