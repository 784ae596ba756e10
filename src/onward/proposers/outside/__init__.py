"""An installed coding agent as a proposer. `driver.py` holds its conversations, for `optimize` and for `fix`."""
