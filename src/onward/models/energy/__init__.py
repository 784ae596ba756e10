"""What a local model's calls take in energy: counters, a series of calls, and the fit."""
