"""A quicker start and exit, for commands that take about a second."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """Keep the garbage collector off what is imported here, which lives as long as the process."""
    if "jax" in sys.modules:  # called from a program whose memory is not ours to manage
        yield
        return
    atexit.register(gc.freeze)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
