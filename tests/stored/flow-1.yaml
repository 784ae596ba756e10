format: 1
name: every_form
kind: math
description: Has each kind of node.
evidence: It was never measured.
steps:
- id: plan
  operator: Plan
  prompt: Mind the units.
- id: both
  parallel:
  - id: words
    operator: AnswerGenerate
  - - id: code
      operator: Programmer
    - id: run
      operator: Test
- id: vote
  operator: ScEnsemble
- id: judged
  check:
    id: review
    operator: Review
  passed:
  - id: polish
    operator: Custom
    prompt: Say it more briefly.
  failed:
  - id: again
    rounds: 2
    loop:
    - id: revise
      operator: Revise
    - id: verify
      operator: Verify
- id: short
  operator: Format
