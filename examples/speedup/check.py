"""Compares textstats with a frozen copy of itself, over several inputs and repeated calls."""

import copy
import os
import random
import sys

import reference
import textstats
from corpus import passage, word_list

chance = random.Random(os.environ.get("ONWARD_SEED"))
texts = ["", "One word, ONE word; two words.", *(passage(chance.randrange(300_000), 6_000) for _ in range(4))]

for text in texts * 2:  # The second round catches state that leaks from one call into the next.
    words = reference.split_words(text)
    dictionary = word_list(passage(chance.randrange(300_000), 2_000))
    calls = {
        "split_words": [text],
        "word_counts": [words],
        "vocabulary": [words],
        "unknown_words": [words, dictionary],
        "report": [text, dictionary],
    }
    for name, arguments in calls.items():
        given = copy.deepcopy(arguments)
        if getattr(textstats, name)(*given) != getattr(reference, name)(*arguments):
            sys.exit(f"{name} gives a different result")
        if given != arguments:
            sys.exit(f"{name} changes its arguments")
print("All results match.")
