"""Words a tree's profiles within a given size: a few lines for the card, a page on demand, or one function in depth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onward.formats.figures import compact
from onward.formats.templates import fenced
from onward.formats.text import clip, one_line
from onward.journal.records import Profile, ProfiledCall, ProfiledFunction, ProfiledLine

CARD_CHARS, PAGE_CHARS = 1200, 6500
_LEAST_SHARE = 0.005


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0995 else f"{share:.1%}"


def for_card(profiles: Sequence[Profile], scale: float = 1) -> str:
    chars = int(CARD_CHARS * scale / max(len(profiles), 1))
    return "\n".join(_summary(each, chars) for each in profiles)


def in_full(profiles: Sequence[Profile], focus: str = "", scale: float = 1) -> str:
    """`focus` is a function, a file, or `file:function`."""
    chars, focus = int(PAGE_CHARS * scale), focus.strip()
    matches = [(each, found) for each in profiles if focus and not each.output and (found := _matching(each, focus))]
    if matches:
        return "\n\n".join(_focused(*each, chars // len(matches)) for each in matches)
    is_missing = focus and any(each.functions and not each.output for each in profiles)
    pages = [_page(each, focus, chars // len(profiles) // (3 if is_missing else 1)) for each in profiles]
    missing = [
        f"No sampled function or file is called {one_line(focus, 80)!r}: it takes next to nothing, or is inlined."
    ]
    return "\n\n".join(missing * bool(is_missing) + pages)


def _summary(profile: Profile, chars: int) -> str:
    if profile.problem:
        return one_line(f"No profile. {profile.problem}", min(chars, 300))
    if profile.output:
        return f"Profile. {profile.heading}:\n{fenced(_first_lines([profile.output], chars - 50))}"
    hot = [each for each in profile.functions if each.own >= 2 * _LEAST_SHARE]
    rows = [
        "\n".join([_row(each), *map(_line, _own_lines(each, 2 if each.own > 0.2 else 1, 0.04))])
        for each in hot[: max(chars // 150, 1)]
    ]
    return _first_lines([f"Profile. {profile.heading}. {profile.notes[0]}", *rows], chars)


def _page(profile: Profile, focus: str, chars: int) -> str:
    if profile.problem:
        return clip(f"No profile. {profile.problem}", max(chars, 400))
    if profile.output:
        about = "\n".join(line for line in profile.output.split("\n") if focus and focus.rpartition(":")[2] in line)
        return f"{profile.heading}:\n{fenced(_first_lines([about or profile.output], chars - 50))}"
    head = "\n".join([f"{profile.heading}.", *profile.notes, "", _LEGEND])
    hot = [each for each in profile.functions if each.own >= _LEAST_SHARE] or profile.functions[:1]
    tail = "\n".join(_overview(profile.functions)) if chars > 3000 else ""
    blocks = [_block(each) if rank < 8 * chars / PAGE_CHARS else _row(each) for rank, each in enumerate(hot)]
    return f"{_first_lines([head, *blocks], chars - len(tail))}\n{tail}".strip()


_LEGEND = "Each function's own share includes the builtins and libraries that it calls. `total` adds editable callees."


def _overview(functions: Sequence[ProfiledFunction]) -> Iterator[str]:
    """Where to look for work that need not be done at all."""
    above = sorted((each for each in functions if each.total > max(2 * each.own, 0.1)), key=lambda each: -each.total)
    if above:
        yield "\nMostly in their callees: " + ", ".join(f"{each.name} {percent(each.total)}" for each in above[:12])
    if (
        len(
            called := sorted(
                (each for each in functions if (each.calls or 0) >= 100), key=lambda each: -(each.calls or 0)
            )
        )
        > 3
    ):
        yield "Most called: " + ", ".join(f"{each.name} {_times(each.calls)}" for each in called[:8])


def _focused(profile: Profile, functions: Sequence[ProfiledFunction], chars: int) -> str:
    def in_depth(each: ProfiledFunction) -> str:
        lines = map(_line, sorted(each.lines, key=lambda line: line.number))
        return "\n".join(
            [_row(each), *lines, *_calls("called by", each.callers, 10), *_calls("calls", each.callees, 10)]
        )

    blocks = [
        in_depth(each) if len(functions) <= 3 else (_block if each.own > 0.02 else _row)(each) for each in functions
    ]
    return _first_lines([f"{profile.heading}.\n{_LEGEND}", *blocks], chars)


def _matching(profile: Profile, focus: str) -> list[ProfiledFunction]:
    """As a file, or else as a function, or else as a class or a folder."""

    def is_in(each: ProfiledFunction, path: str) -> bool:
        return f"/{each.path}".endswith(f"/{path.removeprefix('./')}")

    path, _, name = focus.removesuffix("()").replace("::", ".").rpartition(":")
    if name.isdigit():
        return [each for each in profile.functions if is_in(each, path) and each.start <= int(name) <= each.end]
    within = [each for each in profile.functions if not path or is_in(each, path)]
    return (
        [each for each in within if is_in(each, name)]
        or [each for each in within if f".{each.name}".endswith(f".{name}")]
        or [each for each in within if f".{name}." in f".{each.name}" or each.path.startswith(f"{name.rstrip('/')}/")]
    )


def _row(function: ProfiledFunction) -> str:
    figures = [f"total {percent(function.total)}"] if function.total > function.own * 1.15 + 0.005 else []
    figures += [f"{compact(function.calls)} call{'s' * (function.calls != 1)}"] if function.calls else []
    return ", ".join([f"{percent(function.own):>4} {function.name} ({function.path}:{function.start})", *figures])


def _block(function: ProfiledFunction) -> str:
    lines = _own_lines(function, 6 if function.own > 0.15 else 3, max(_LEAST_SHARE, function.own / 25))
    callees = [each for each in function.callees if each.share >= _LEAST_SHARE or not each.share]
    calls = [*_calls("called by", function.callers, 3), *_calls("calls", callees, 5)]
    return "\n".join([_row(function), *map(_line, lines), *calls])


def _own_lines(function: ProfiledFunction, most: int, least: float) -> list[ProfiledLine]:
    """Without what they spend in editable callees, which have rows of their own."""
    hottest = sorted((each for each in function.lines if each.own >= least), key=lambda each: -each.own)[:most]
    hottest.sort(key=lambda each: each.number)
    return [replace(each, total=each.own, into=each.into * (each.own > each.total * 0.8)) for each in hottest]


def _line(line: ProfiledLine) -> str:
    into = f"  {line.into}" if line.into.startswith("(") else f"  (in {line.into})" if line.into else ""
    return f"     {percent(line.total):>4} line {line.number}: {line.source}{into}"


def _calls(title: str, calls: Sequence[ProfiledCall], most: int) -> list[str]:
    def one(call: ProfiledCall) -> str:
        return " ".join(filter(None, [call.name, percent(call.share) * (call.share >= 0.0005), _times(call.calls)]))

    return [f"     {title}: {', '.join(map(one, calls[:most]))}"] if calls else []


def _times(calls: int | None) -> str:
    return f"×{compact(calls)}" if calls else ""


def _first_lines(blocks: Sequence[str], chars: int) -> str:
    text = "\n".join(blocks)
    return text if len(text) <= chars else text[: max(chars, 80) + 1].rpartition("\n")[0] or text[: max(chars, 80)]
