"""Parquet files in batches, in bounded memory however large their row groups are."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxlogit.data.files.spill import Store
from jaxlogit.data.frames import Batch, from_arrow
from jaxlogit.data.memory import batch_rows
from jaxlogit.data.names import tidy_text
from jaxlogit.errors import DataError

DECODER_BYTES = 2_500_000  # for each open column, Arrow holds a dictionary and a page
MAX_BANDS = 100


def read_parquet(path: str, limit: int, partition: Mapping[str, pd.Categorical]) -> Iterator[Batch]:
    """`partition` holds the columns that the file's folders stand for."""
    # Without a buffer size, Arrow reads whole row groups.
    with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        start, n_rows, schema = 0, file.metadata.num_rows, file.schema_arrow
        notes = schema.pandas_metadata or {}
        # Parquet stores a categorical of numbers as the numbers alone.
        kept = {each.name for each in schema if pa.types.is_dictionary(each.type)}
        lost = {
            column["name"]: column["metadata"]["ordered"]
            for column in notes.get("columns", ())
            if column["pandas_type"] == "categorical" and column["field_name"] not in kept
        }
        for piece in pieces(file, limit) if limit and n_rows else [schema.empty_table()]:
            frame = restored(from_arrow(piece), lost, notes, start, n_rows)
            for name, value in partition.items():
                frame[name] = value.repeat(len(frame))
            batch = Batch.of(frame, path)
            batch.frame.index += start
            batch.lost_orders = {tidy_text(name).casefold(): x for name, x in lost.items()}
            yield batch
            start += len(frame)
            pa.default_memory_pool().release_unused()


def restored(
    frame: pd.DataFrame,
    categories: Iterable[str],
    notes: Mapping[str, Any],
    start: int,
    n_rows: int,
) -> pd.DataFrame:
    """Some of a file's rows, with what pandas noted there and Arrow leaves out.

    That is an evenly spaced index, which is stored as its ends, and which numbers are categories.
    """
    frame = frame.astype({name: "category" for name in categories if name in frame})
    for index in notes.get("index_columns", ()):
        if isinstance(index, dict):
            whole = pd.RangeIndex(index["start"], index["stop"], index["step"], name=index["name"])
            # A partition has the ends of the whole table's index, and not those of its own rows.
            fits = len(whole) == n_rows
            frame.index = whole[start : start + len(frame)] if fits else pd.RangeIndex(len(frame))
    return frame


def partition_columns(paths: list[str], root: str) -> list[dict[str, pd.Categorical]]:
    """For each file, the categories that its folders below `root` name, as in `site=north`."""
    import pyarrow.dataset as ds

    hive = ds.HivePartitioning.discover(infer_dictionary=True)
    try:
        absolute = list(map(os.path.abspath, paths))
        dataset = ds.dataset(absolute, partitioning=hive, partition_base_dir=root)
    except pa.ArrowException as error:
        raise DataError(f"Cannot read the files in {root}: {error}") from error
    keys = [ds.get_partition_keys(each.partition_expression) for each in dataset.get_fragments()]
    names, columns = dict.fromkeys(name for own in keys for name in own), {}
    for name in names:
        values = pd.Series([own.get(name) for own in keys], dtype=object)
        columns[name] = pd.Categorical(values, values.dropna().unique().tolist())
    return [{name: columns[name][j : j + 1] for name in names} for j in range(len(paths))]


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
