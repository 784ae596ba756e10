"""The embedded llama.cpp model: fetched once, then served by a child process."""
