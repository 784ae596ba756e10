"""Measures many changes with the same pairs: a two-level factorial design, folded over (Plackett and Burman).

In each row, half of the changes meet the other half. Any two changes are on the same side in half of the rows, so all
others cancel out of each one's mean. Sixteen changes are then measured as precisely as one would be by those pairs.
"""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

Row = tuple[list[int], list[int]]
"""The changes on our side, and those on theirs."""


def rows(changes: Sequence[int]) -> list[Row]:
    """Those of a Hadamard matrix, whose order is the next power of two."""
    sides = [[(row & column).bit_count() % 2 for column in range(len(changes))] for row in range(order(len(changes)))]
    return [
        (
            [each for each, side in zip(changes, row, strict=True) if not side],
            [each for each, side in zip(changes, row, strict=True) if side],
        )
        for row in sides
    ]


def order(changes: int) -> int:
    return 1 << (changes - 1).bit_length()


def apportioned(
    design: Sequence[Row], gains: Sequence[Sequence[float]], average: Callable[[Sequence[float]], float]
) -> dict[int, list[float]]:
    """From each row's `gains`, what every pair says of each change once the others' effects are taken out."""
    signs = [dict.fromkeys(ours, 1) | dict.fromkeys(theirs, -1) for ours, theirs in design]
    levels = [average(each) for each in gains]
    effects = {
        change: fmean(sign[change] * level for sign, level in zip(signs, levels, strict=True)) for change in signs[0]
    }
    pairs = sum(map(len, gains))
    widening = math.sqrt(pairs / (pairs - len(effects)))  # Fitting the effects has absorbed some of the noise.
    residuals = [
        (sign, widening * (gain - sum(sign[change] * effect for change, effect in effects.items())))
        for sign, row in zip(signs, gains, strict=True)
        for gain in row
    ]
    return {change: [effect + sign[change] * rest for sign, rest in residuals] for change, effect in effects.items()}
