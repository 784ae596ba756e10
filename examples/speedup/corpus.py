"""Real English that every Python installation has: the text of the language reference."""

import re
from pydoc_data.topics import topics

TEXT = "\n".join(topics[name] for name in sorted(topics))


def passage(start, length):
    return TEXT[start : start + length]


def word_list(text):
    """A word list as a spelling checker would load it from a file."""
    return sorted(set(re.findall(r"[a-z]+", text.lower())))
