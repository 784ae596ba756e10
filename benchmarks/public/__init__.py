"""Onward beside a plain coding agent, and beside published solvers, on code that we did not write."""
