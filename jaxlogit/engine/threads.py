"""Work spread over the cores. XLA runs a loop over small blocks on one, so we run several loops."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import jax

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
        with jax.enable_x64(True):  # the setting belongs to a thread
            return work(items[index::count])

    try:
        others = [_pool().submit(share, index) for index in range(1, count)]
        return [work(items[::count]), *(other.result() for other in others)]
    finally:
        abandoned.set()


def check_abandoned() -> None:
    """Work calls this between steps, so that it ends when Ctrl-C has ended its caller."""
    if hasattr(_share, "abandoned") and _share.abandoned.is_set():
        raise CancelledError


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(WORKERS, thread_name_prefix="jaxlogit")
