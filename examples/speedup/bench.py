"""Times one report on about 12,000 words."""

import time

import textstats
from corpus import passage, word_list

text = passage(0, 80_000)
dictionary = word_list(passage(100_000, 2_000))

started = time.perf_counter()
textstats.report(text, dictionary)
print(f"METRIC seconds={time.perf_counter() - started:.5f}")
