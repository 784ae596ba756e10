"""From a goal to a frozen harness, before the study of `onward optimize --goal` begins.

`set_up.py` has the stages. The model (`job.py`) or a coding agent (`outside.py`) writes a draft (`draft.py`), after
`preflight.py` has tried the project's own tests.
"""
