"""Runs a generator that yields requests and is sent their results, so that sync and async callers share its logic."""

import asyncio
from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Ask = TypeVar("Ask")
Answer = TypeVar("Answer")
T = TypeVar("T")


@dataclass(frozen=True)
class _Done(Generic[T]):
    value: T


def drive(steps: Generator[Ask, Answer, T], answer: Callable[[Ask], Answer]) -> T:
    """What `answer` raises is raised inside the generator."""
    step = _advance(next, steps)
    while not isinstance(step, _Done):
        try:
            result = answer(step)
        except Exception as error:
            step = _advance(steps.throw, error)
        else:
            step = _advance(steps.send, result)
    return step.value  # type: ignore[no-any-return]


async def adrive(steps: Generator[Ask, Answer, T], answer: Callable[[Ask], Awaitable[Answer]]) -> T:
    """The generator runs in a thread, since it writes to the journal."""
    step = await asyncio.to_thread(_advance, next, steps)
    while not isinstance(step, _Done):
        try:
            result = await answer(step)
        except Exception as error:
            step = await asyncio.to_thread(_advance, steps.throw, error)
        else:
            step = await asyncio.to_thread(_advance, steps.send, result)
    return step.value  # type: ignore[no-any-return]


def _advance(move: Callable[[Any], Any], given: object) -> Any:
    try:
        return move(given)
    except StopIteration as stop:
        return _Done(stop.value)
