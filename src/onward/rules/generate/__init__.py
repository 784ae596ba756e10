"""Stage 2: candidate rules, from a search over the grammar and from a model."""
