"""How much memory there is, and anonymous temporary files for what does not fit in it."""

import math
import pickle
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import psutil

from jaxlogit.errors import DataError

CGROUP = Path("/sys/fs/cgroup")
MAX_BATCH_CELLS = 1 << 23
BYTES_PER_CELL = 300  # a batch is held as text, tokens, columns and design, with room to spare


def available_memory() -> int:
    """Free memory in bytes, within the limit of any control group (container, Slurm job)."""
    groups = [CGROUP, CGROUP / "memory"]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if controller in ("", "memory"):
                own = CGROUP / controller / name.lstrip("/")
                groups += [own, *own.parents[: name.count("/")]]
    free, used = psutil.virtual_memory().available, psutil.Process().memory_info().rss
    for group in set(groups):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                free = min(free, int((group / name).read_text()) - used)
    return max(free, 1 << 26)


def memory_limit(limit: Any) -> int:
    """A limit such as "500MB" or "2GiB" in bytes. The default is half of the free memory."""
    if limit is None:
        return available_memory() // 2
    size = re.fullmatch(
        r"\s*(\d+\.?\d*(?:e\+?\d\d?)?)\s*(?:([kmgt])(i?))?b?\s*", str(limit).lower()
    )
    if size is None or float(size[1]) == 0:
        raise ValueError(f'memory_limit must be a size such as "500MB" or "2GB", not {limit!r}.')
    return math.ceil(float(size[1]) * (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " "))


def batch_rows(limit: int, width: int) -> int:
    """How many rows to handle at once."""
    return max(1, min(MAX_BATCH_CELLS, max(1000, limit // BYTES_PER_CELL)) // max(1, width))


def temporary_file(stack: ExitStack) -> IO[bytes]:
    """A file with no name, which the system removes however the process ends."""
    return stack.enter_context(tempfile.TemporaryFile(prefix="jaxlogit-", buffering=0))


def write(file: IO[bytes], data: Any) -> None:
    view = memoryview(data)
    try:
        while view:
            view = view[file.write(view) :]
    except OSError as error:
        raise DataError(
            f"Cannot write temporary data to {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with room for twice the design."
        ) from error


class Store:
    """A list to append to and then read in passes. After `spill` it lives on disk."""

    def __init__(self, stack: ExitStack, on_disk: bool = False) -> None:
        self.stack = stack
        self.items: list[Any] = []  # on disk, the size of each
        self.file = temporary_file(stack) if on_disk else None

    def append(self, item: Any) -> None:
        if self.file is not None:
            write(self.file, pickled := pickle.dumps(item, protocol=5))
            item = len(pickled)
        self.items.append(item)

    def spill(self) -> None:
        if self.file is None:
            held, self.items, self.file = self.items, [], temporary_file(self.stack)
            for item in held:
                self.append(item)

    def __iter__(self) -> Iterator[Any]:
        if self.file is None:
            yield from self.items
            return
        self.file.seek(0)
        for size in self.items:
            yield pickle.loads(self.file.read(size))

    def clear(self) -> None:
        self.items = []
        if self.file is not None:
            self.file.close()
            self.file = None


class DiskArray:
    """Rows on disk, written in order and read by `[start:stop]` from any thread.

    A memory map would count every page that it has touched towards the process's memory.
    """

    def __init__(self, shape: tuple[int, ...], dtype: Any, stack: ExitStack) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.file, self.lock = temporary_file(stack), threading.Lock()

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, rows: slice, values: np.ndarray) -> None:
        self._seek(rows.start)
        write(self.file, np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8))

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        shape = (max(0, stop - start), *self.shape[1:])
        with self.lock:
            self._seek(start)
            return np.fromfile(self.file, self.dtype, math.prod(shape)).reshape(shape)

    def _seek(self, row: int) -> None:
        self.file.seek(row * math.prod(self.shape[1:]) * self.dtype.itemsize)
