"""Onward beside a stateless loop, OpenEvolve, GEPA and Optuna."""
