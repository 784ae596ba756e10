"""textstats as it was at the start, for check.py to compare with."""

import re


def split_words(text):
    """Return the lower-case words of the text, in order."""
    return re.findall(r"[a-z]+", text.lower())


def word_counts(words):
    """Return a dict that maps each word to the number of times it occurs."""
    counts = {}
    for word in words:
        if word not in counts:
            counts[word] = words.count(word)
    return counts


def vocabulary(words):
    """Return the distinct words, in alphabetical order."""
    distinct = []
    for word in words:
        if word not in distinct:
            distinct.append(word)
    return sorted(distinct)


def unknown_words(words, dictionary):
    """Return the words that are not in the dictionary, in order, with repeats."""
    unknown = []
    for word in words:
        if word not in dictionary:
            unknown.append(word)
    return unknown


def report(text, dictionary):
    """Return the figures of the style report."""
    words = split_words(text)
    counts = word_counts(words)
    return {
        "words": len(words),
        "vocabulary": vocabulary(words),
        "commonest": sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:20],
        "unknown": unknown_words(words, dictionary),
    }
