"""Parquet files in batches, in bounded memory however large their row groups are."""

from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq

from jaxlogit.data.frames import Batch, to_frame
from jaxlogit.data.spill import Store, batch_rows

DECODER_BYTES = 2_500_000  # for each open column, Arrow holds a dictionary and a page
MAX_BANDS = 100


def read_parquet(path: str, limit: int) -> Iterator[Batch]:
    # Without a buffer size, Arrow reads whole row groups.
    with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        start = 0
        for piece in pieces(file, limit) if limit else ():
            frame = to_frame(piece)
            frame.index += start
            start += len(frame)
            yield Batch(frame, path)
            pa.default_memory_pool().release_unused()
        if start == 0:
            yield Batch(to_frame(file.schema_arrow.empty_table()), path)


def pieces(file: pq.ParquetFile, limit: int) -> Iterator[pa.Table]:
    schema = file.schema_arrow
    rows, groups = batch_rows(limit, len(schema)), range(file.num_row_groups)
    largest = max((file.metadata.row_group(j).total_byte_size for j in groups), default=0)
    n_bands = min(largest, DECODER_BYTES * len(schema)) // max(1, limit // 6) + 1
    if n_bands == 1:
        yield from map(pa.table, file.iter_batches(rows, use_threads=False))
        return
    # Too many columns to hold open at once: decode a band of them at a time, by way of the disk.
    width = -(-len(schema) // min(n_bands, MAX_BANDS))
    for group in groups:
        with ExitStack() as stack:
            bands = []
            for first in range(0, len(schema), width):
                bands.append(Store(stack, on_disk=True))
                names = schema.names[first : first + width]
                for piece in file.iter_batches(rows, [group], names, use_threads=False):
                    bands[-1].append(piece.columns)
                pa.default_memory_pool().release_unused()
            for parts in zip(*bands, strict=True):
                yield pa.table([column for part in parts for column in part], schema=schema)
