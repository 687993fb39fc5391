"""Feeding a stream of work to an engine."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def one_ahead(items: Iterable[T]) -> Iterator[T]:
    """Produce the next item on another thread while the caller works on this one."""
    remaining = iter(items)

    def take() -> list[T]:
        return list(islice(remaining, 1))

    with ThreadPoolExecutor(1, thread_name_prefix="pstn-decode") as worker:
        coming = worker.submit(take)
        while taken := coming.result():
            coming = worker.submit(take)
            yield taken.pop()
