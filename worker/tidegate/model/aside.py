"""Work for a second core. numpy and Arrow let go of the GIL for most of a call on a long column."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

LEAST_ROWS = 10_000
"""On fewer, the calls are too short, and two threads mostly wait for each other's GIL."""
# One, since each further thread waits longer for the GIL and keeps more freed memory.
_helper = ThreadPoolExecutor(1, "aside")


def aside(task: Callable[[], Result], rows: int) -> Callable[[], Result]:
    """Start a task on so many rows in another thread. What is returned gives its result or error.

    A task that has not begun by then runs in the caller, so nobody waits behind others' tasks.
    """
    if rows < LEAST_ROWS:
        return task
    future = _helper.submit(task)
    return lambda: task() if future.cancel() else future.result()


def shared(task: Callable[[Item], Result], items: Iterable[Item], rows: int) -> list[Result]:
    """Like `map`. The caller works from the first item on, and the other thread from the last."""
    results = [aside(partial(task, item), rows) for item in [*items][::-1]]
    return [result() for result in results[::-1]]
