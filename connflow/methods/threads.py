"""Threads: ours for independent pieces of work, and none inside BLAS."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from connflow.errors import InputError

T = TypeVar("T")
R = TypeVar("R")


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401 (only libraries that are loaded are found)

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """NumPy and SciPy each bring a BLAS, whose idle threads spin: calls that alternate get several times slower."""
    with _thread_pools().limit(limits=1):
        yield


def in_threads(function: Callable[[T], R], items: Iterable[T], n_threads: int) -> list[R]:
    """The results in the order of `items`, so that they do not depend on the number of threads."""
    if n_threads < 1:
        raise InputError(f"n_threads: got {n_threads} but needs a whole number >= 1.")
    if n_threads == 1:
        return list(map(function, items))
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, items))
