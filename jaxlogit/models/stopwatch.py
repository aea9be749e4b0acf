"""Time spent compiling, kept apart from time spent running."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax

_thread = threading.local()  # a thread with its own stopwatch is left out of the others'


@dataclass
class Stopwatch:
    """The seconds spent in `running` blocks: on compiling, and on everything else."""

    compile_seconds: float = 0.0
    run_seconds: float = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        """Time the block. JAX reports the spans in which it compiles, which nest and overlap."""
        spans: list[tuple[float, float]] = []

        def listen(event: str, start_time: float, end_time: float, **_: Any) -> None:
            if event.startswith("/jax/core/compile/") and getattr(_thread, "watch", self) is self:
                spans.append((start_time, end_time))

        jax.monitoring.register_event_time_span_listener(listen)
        began = counted_until = time.time()
        _thread.watch = self
        try:
            yield
        finally:
            jax.monitoring.unregister_event_time_span_listener(listen)
            vars(_thread).pop("watch", None)
            compiling = 0.0
            for start, end in sorted(spans):
                compiling += max(end - max(start, counted_until), 0)
                counted_until = max(end, counted_until)
            self.compile_seconds += compiling
            self.run_seconds += time.time() - began - compiling
