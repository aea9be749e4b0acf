"""Work spread over the cores. XLA runs a loop over small blocks on one, so we run several loops."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

from jaxlogit.engine.host import host_settings

T = TypeVar("T")
R = TypeVar("R")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
# Past this many, memory is the limit and more threads only queue for the interpreter.
WORKERS = min(_CORES or 1, 16)
_share = threading.local()


def in_shares(work: Callable[[Iterable[T]], R], items: Sequence[T]) -> list[R]:
    """Deal items out in turn, and run `work` on each share at once.

    Each share has a fixed place in the result, so sums do not depend on which thread is quicker.
    """
    if (count := min(WORKERS, len(items))) <= 1:
        return [work(items)]
    abandoned = threading.Event()

    def share(index: int) -> R:
        _share.abandoned = abandoned
        try:
            with host_settings():
                return work(items[index::count])
        finally:
            del _share.abandoned

    try:
        others = [_pool().submit(share, index) for index in range(1, count)]
        return [work(items[::count]), *(other.result() for other in others)]
    finally:
        abandoned.set()


def check_abandoned() -> None:
    """Work calls this between steps, so that it ends when Ctrl-C has ended its caller."""
    if hasattr(_share, "abandoned") and _share.abandoned.is_set():
        raise CancelledError


def in_background(work: Callable[[], object]) -> None:
    """Start work whose only effect is on caches, such as compiling."""

    def run() -> None:
        with host_settings():
            work()

    _pool().submit(run)


def single_threaded_blas() -> AbstractContextManager[object]:
    """After each call, BLAS's own threads spin for a while, on the cores that our passes need."""
    return _blas().limit(limits=1)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(WORKERS, thread_name_prefix="jaxlogit")
