"""A harness is a benchmark, a check and a holdout. What of it a project has, and whether it can be trusted.

`discovery.py` reads a project's layout. `audit.py` tests a harness, with the faults of `planting.py`. `stored.py` is
the harness that Onward has had written, as the journal keeps it.
"""
