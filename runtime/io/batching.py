"""Groups a stream of work into batches, and reads ahead of its consumer."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def ahead(items: Iterable[T], depth: int = 1) -> Iterator[T]:
    """Produce up to `depth` items on another thread while the caller works on this one. 0 starts no thread."""
    remaining = iter(items)

    def take() -> list[T]:
        return list(islice(remaining, 1))

    if not depth:
        yield from remaining
        return
    worker = ThreadPoolExecutor(1, thread_name_prefix="pstn-ahead")
    try:
        coming = deque(worker.submit(take) for _ in range(depth))
        while taken := coming.popleft().result():
            coming.append(worker.submit(take))
            yield taken.pop()
    finally:
        worker.shutdown(cancel_futures=True)
