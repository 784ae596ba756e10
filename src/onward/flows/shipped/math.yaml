format: 1
name: solve_math
kind: math
description: Solves a maths problem in words and by a program, and gives the result alone.
steps:
- parallel:
  - AnswerGenerate
  - Programmer
  - operator: AnswerGenerate
    prompt: First list the given quantities with their units.
- ScEnsemble
- check: Verify
  failed: Revise
- Format
