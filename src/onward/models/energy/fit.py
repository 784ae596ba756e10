"""Fits joules to calls and tokens, with no coefficient below zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy
from numpy.typing import NDArray

Array = NDArray[numpy.float64]


@dataclass(frozen=True)
class Sample:
    counts: tuple[int, int, int, int]
    """Calls, and their uncached, cached and output tokens."""
    joules: float


@dataclass(frozen=True)
class Fit:
    coefficients: tuple[float, ...]
    r_squared: float
    """Of the joules for one call. Samples of quick calls all last about as long, so their totals hardly differ."""
    error: float
    """The median relative error on a sample when it is left out of the fit."""


def fit(samples: Sequence[Sample]) -> Fit:
    counts = numpy.array([each.counts for each in samples], dtype=float)
    joules = numpy.array([each.joules for each in samples])
    best = _least_squares(counts, joules)
    unseen = [
        row @ _least_squares(numpy.delete(counts, number, 0), numpy.delete(joules, number))
        for number, row in enumerate(counts)
    ]
    errors = abs(joules - unseen) / numpy.maximum(abs(joules), 1e-9)
    calls = numpy.maximum(counts[:, 0], 1)
    return Fit(tuple(map(float, best)), _r_squared(joules / calls, counts @ best / calls), float(numpy.median(errors)))


def _r_squared(read: Array, fitted: Array) -> float:
    spread = float(((read - read.mean()) ** 2).sum())
    return 1 - float(((read - fitted) ** 2).sum()) / spread if spread else 0.0


def _least_squares(counts: Array, joules: Array) -> Array:
    """The best is the plain fit on some subset of the columns, and four columns have only 16 subsets."""
    solutions = (
        numpy.linalg.lstsq(counts * used, joules)[0] * used for used in product((0, 1), repeat=counts.shape[1])
    )
    allowed = (abs(each).astype(numpy.float64) for each in solutions if (each >= 0).all())
    return min(allowed, key=lambda each: float(((counts @ each - joules) ** 2).sum()))
