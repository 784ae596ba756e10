"""Keeps a summary's evidence quotable: what stands in quotation marks is exact, and a paraphrase gets its sentence.

An answer that must cite its sources needs their very words, and a summariser retells them, even between quotes.
"""

import re
from collections.abc import Sequence

from onward.formats.text import clip
from onward.memory.steps import Exchange
from onward.models.tokens import fit, text_tokens
from onward.search.query import sentences, terms

_QUOTATION = re.compile(r'["“]([^"“”\n]*)["”]|«([^«»\n]*)»')
_STEP = re.compile(r"\[steps? (\d{1,9})[^\]\n]{0,40}\]", re.IGNORECASE)
_LEAST_TERMS = 3
"""Fewer words between quotation marks are a name or a value, and fewer shared words are chance."""
_LEAST_SHARE = 0.6
_LONGEST = 400


def with_quotations(text: str, earlier: str, steps: Sequence[Exchange], tokens: int) -> str:
    """The summary `text` of `earlier` and `steps`, in at most `tokens`. Sentences are added only while they fit."""
    material = _plain("\n".join([earlier, *(each.shown() for each in steps)]))
    by_step = {each.step: each for each in steps}
    quoted_before = [each[1] or each[2] or "" for each in _QUOTATION.finditer(earlier)]
    lines, originals = [], {}
    for line in clip(text, 12 * tokens).splitlines():
        cited = [by_step.get(int(number)) for number in _STEP.findall(line)]
        sources = [sentence for step in cited for sentence in (_sentences(step) if step else quoted_before)]
        lines.append(line := _corrected(line, material, sources))
        if not _has_quotation(line) and (found := _closest(_STEP.sub("", line), sources)):
            originals[len(lines) - 1] = found
    left = tokens - text_tokens("\n".join(lines))
    for at, sentence in originals.items():
        if _plain(sentence).strip(" .") not in _plain("\n".join(lines)) and (cost := text_tokens(sentence) + 4) <= left:
            lines[at] += f" «{sentence}»"
            left -= cost
    return _in_whole_lines(lines, tokens)


def _corrected(line: str, material: str, sources: Sequence[str]) -> str:
    """A quotation that the summariser was not shown becomes the sentence that it meant, or loses its marks."""

    def checked(found: re.Match[str]) -> str:
        words = found[1] or found[2] or ""
        if len(terms(words)) < _LEAST_TERMS or _plain(words).strip(" .,") in material:
            return found[0]
        return f"«{meant}»" if (meant := _closest(words, sources)) else words

    return _QUOTATION.sub(checked, line)


def _has_quotation(line: str) -> bool:
    return any(len(terms(each[0])) >= _LEAST_TERMS for each in _QUOTATION.finditer(line))


def _closest(claim: str, sources: Sequence[str]) -> str | None:
    """The sentence with most of the claim's words, if it has the claim's numbers and enough of the rest."""
    wanted = _stems(claim)
    numbers = {each for each in wanted if any(map(str.isdigit, each))}
    shared = {each: len(wanted & stems) for each in sources if numbers <= (stems := _stems(each))}
    best = max(shared, key=lambda each: (shared[each], -len(each)), default=None)
    return best if best and shared[best] >= max(_LEAST_TERMS, _LEAST_SHARE * len(wanted)) else None


def _stems(text: str) -> set[str]:
    return {term[:5] if term.isalpha() else term for term in terms(text)}


def _sentences(step: Exchange) -> list[str]:
    """Of what the agent was told. Its own words are no evidence."""
    texts = [each.shown for each in step.messages if each.role != "assistant"]
    found = (text[start:end].strip() for text in texts for start, end in sentences(text))
    return [each for each in found if len(each) <= _LONGEST and not {"«", "»", "…"} & set(each)]


def _plain(text: str) -> str:
    return " ".join(text.replace("’", "'").casefold().split())


def _in_whole_lines(lines: list[str], tokens: int) -> str:
    """Lines go from the middle, since the gaps and the next steps stand last. Half a quotation would mislead."""
    kept, sizes = list(lines), [text_tokens(line) for line in lines]
    over = text_tokens("\n".join(kept)) - tokens
    while over > 0 and len(kept) > 3:
        kept.pop(middle := len(kept) // 2)
        if (over := over - sizes.pop(middle) - 1) <= 0:
            over = text_tokens("\n".join(kept)) - tokens
    return fit("\n".join(kept), tokens)
