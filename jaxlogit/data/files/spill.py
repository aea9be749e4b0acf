"""Anonymous temporary files, for what does not fit in memory."""

import math
import os
import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from jaxlogit.errors import DataError

if TYPE_CHECKING:
    from scipy import sparse

FALLBACK_FOLDER = "/var/tmp"


def temporary_folder() -> str:
    """The system's temporary folder, unless that is held in memory and another is on disk."""
    import psutil

    mounts = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    for folder in (tempfile.gettempdir(), FALLBACK_FOLDER, os.path.expanduser("~/.cache")):
        real = Path(folder).resolve()
        system = next((mounts[each] for each in (real, *real.parents) if each in mounts), None)
        if system not in ("tmpfs", "ramfs") and os.access(real, os.W_OK):
            return str(folder)
    return tempfile.gettempdir()


def temporary_file(stack: ExitStack) -> IO[bytes]:
    """A file with no name, which the system removes however the process ends."""
    return stack.enter_context(
        tempfile.TemporaryFile(prefix="jaxlogit-", buffering=0, dir=temporary_folder())
    )


def write(file: IO[bytes], data: Any) -> None:
    view = memoryview(data)
    try:
        while view:
            view = view[file.write(view) :]
    except OSError as error:
        raise DataError(
            f"Cannot write temporary data to {temporary_folder()}: {error.strerror}. "
            "Set TMPDIR to a folder on disk with room for twice the design."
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


class SparseDiskArray:
    """Likewise for sparse rows, each of which is padded to the same count of entries."""

    def __init__(self, shape: tuple[int, int], count: int, stack: ExitStack) -> None:
        self.shape, self.dtype, self.nnz = shape, np.dtype(float), shape[0] * count
        self.entries = DiskArray((shape[0], count), [("value", float), ("column", "i4")], stack)

    def __setitem__(self, rows: slice, values: "sparse.csr_array") -> None:
        padded = np.zeros((values.shape[0], self.entries.shape[1]), self.entries.dtype)
        is_used = np.arange(padded.shape[1]) < np.diff(values.indptr)[:, None]
        padded["value"][is_used], padded["column"][is_used] = values.data, values.indices
        self.entries[rows] = padded

    def __getitem__(self, rows: slice) -> "sparse.csr_array":
        from scipy import sparse

        n, count = (padded := self.entries[rows]).shape
        parts = padded["value"].flatten(), padded["column"].flatten(), count * np.arange(n + 1)
        values = sparse.csr_array(parts, (n, self.shape[1]))
        values.eliminate_zeros()
        return values
