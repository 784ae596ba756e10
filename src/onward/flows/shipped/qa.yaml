format: 1
name: answer_question
kind: qa
description: Answers a question in a few words, from the context if one is given.
steps:
- Decompose
- operator: AnswerGenerate
  prompt: Answer each of the smaller questions first, and quote the words that you rely on.
- check: Verify
  failed: Revise
- Format
