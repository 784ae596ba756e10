"""Scripted summarisers, good and bad."""

import re

from tests.provider import Refusal


def faithful(prompt):
    steps = re.findall(r"^\[step (\d+)\]$", prompt, re.MULTILINE)
    words = " ".join(dict.fromkeys(re.findall(r"[a-z]{4,}", prompt.partition("<steps>")[2])))[:80]
    return f"Evidence: the pages were read and held {words} [step {steps[-1]}]\nGaps: the rest\nNext: carry on"


BAD = {
    "empty": lambda _: " ",
    "placeholder": lambda _: "Previous conversation was too long to summarize.",
    "error text": lambda _: "Error generating summary: the page at step 1 could not be read, lorem ipsum",
    "thinking only": lambda _: "<think>The page of step 1 holds lorem ipsum, and so does every other page",
    "apology": lambda _: "Unfortunately I am unable to summarize the steps, since the page in step 1 is lorem ipsum",
    "refusal": lambda _: Refusal(400, "bad request"),
}
ANY = BAD | {"faithful": faithful, "endless": lambda prompt: faithful(prompt) * 2000, "echo": lambda prompt: prompt}


def with_summaries(moves, summarise=faithful):
    """A script for the loopback server, which gives the moves to requests with tools and summaries to the others."""
    moves = iter(moves)

    def script(body):
        if body.get("tools"):
            return next(moves)
        content = (body.get("messages") or body["input"])[-1]["content"]
        return summarise(content if isinstance(content, str) else content[0]["text"])

    return script
