"""Independent pieces of work on several threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from connflow.errors import InputError

T = TypeVar("T")
R = TypeVar("R")


def in_threads(function: Callable[[T], R], items: Iterable[T], n_threads: int) -> list[R]:
    """The results in the order of `items`, so that they do not depend on the number of threads."""
    if n_threads < 1:
        raise InputError(f"n_threads: got {n_threads} but needs a whole number >= 1.")
    if n_threads == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, items))
