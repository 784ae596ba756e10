"""Working memory: what a prompt holds of a run that has outgrown it."""
