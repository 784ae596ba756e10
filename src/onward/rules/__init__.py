"""The rulebook: a tool error that recurs becomes a tested, governed, reversible rule.

`learn` takes each recurring error through six stages: `localise`, `generate`, `score`, `veto`, `canary`, `commit`.
"""
