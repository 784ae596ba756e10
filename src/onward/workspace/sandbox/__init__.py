"""Runs commands on a candidate so that nothing they do lasts."""
