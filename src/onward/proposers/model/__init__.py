"""The built-in model as a proposer: its turn, its prompt and its tools."""
