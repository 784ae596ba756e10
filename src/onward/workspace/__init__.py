"""The private copy of a project: its snapshot, edits to it, the sandbox, and the way back."""
