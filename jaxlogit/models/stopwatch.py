"""Time spent compiling, kept apart from time spent running."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax

_thread = threading.local()  # one that has its own watch counts for no other


@dataclass
class Stopwatch:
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
        began = reached = time.time()
        _thread.watch = self
        try:
            yield
        finally:
            jax.monitoring.unregister_event_time_span_listener(listen)
            vars(_thread).pop("watch", None)
            compiling = 0.0
            for start, end in sorted(spans):
                compiling += max(end - max(start, reached), 0)
                reached = max(end, reached)
            self.compile_seconds += compiling
            self.run_seconds += time.time() - began - compiling
