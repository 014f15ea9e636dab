"""Loading ahead on a thread."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetch(load: Callable[[int], T], steps: range, ahead: int = 1) -> Generator[T, None, None]:
    """Load the next steps on a thread while this one is used, which hides a slow disk."""
    pool = ThreadPoolExecutor(1)
    try:
        pending = deque(pool.submit(load, step) for step in steps[:ahead])
        for step in steps[ahead:]:
            pending.append(pool.submit(load, step))
            yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
