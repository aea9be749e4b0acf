"""From a path, a glob, a Parquet folder or a list of them to files."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

from jaxlogit.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Partition(str):
    """The path of a Parquet file whose folders, such as `site=north`, stand for columns."""

    columns: "Mapping[str, pd.Categorical]"  # each holds the file's one value


def expand(data: Paths) -> list[str]:
    """The files that the data name. Those of each glob or folder are sorted."""
    entries = [data] if isinstance(data, str | os.PathLike) else data
    if all(isinstance(each, Partition) for each in entries):
        return [os.fspath(each) for each in entries]
    patterns = [os.path.expanduser(os.fspath(each)) for each in entries]
    files = [file for pattern in patterns for file in matches(pattern)]
    if not any("=" in file for file in files) or not all(map(is_parquet, files)):
        return files
    from jaxlogit.data.files.parquet import partition_columns

    root = os.path.commonpath([os.path.abspath(fixed_folder(each)) for each in patterns])
    partitions = list(map(Partition, files))
    for partition, columns in zip(partitions, partition_columns(files, root), strict=True):
        partition.columns = columns
    return list(partitions)


def absolute(path: str) -> str:
    """The same file, wherever the program goes next."""
    whole = type(path)(os.path.abspath(path))
    if isinstance(whole, Partition):
        vars(whole).update(vars(path))
    return whole


def matches(pattern: str) -> list[str]:
    if os.path.isfile(pattern):
        return [pattern]
    if os.path.isdir(pattern):
        return parquet_folder(Path(pattern))
    if os.path.exists(pattern):
        raise DataError(f"{pattern} is not a regular file. Save the data to a file first.")
    if files := sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True))):
        return files
    if re.match(r"[\w+.-]+://", pattern):
        raise DataError(f"{pattern} is a URL, and only local files are read. Download it first.")
    raise DataError(f"No file matches {pattern!r}. Check the path.")


def parquet_folder(folder: Path) -> list[str]:
    """Its files, without the hidden ones and markers such as _SUCCESS."""
    import pyarrow as pa
    import pyarrow.dataset as ds

    files = ds.dataset(folder, pa.schema([])).files  # with a schema, no file is opened
    if not (files and all(map(is_parquet, files))):
        raise DataError(
            f"{folder} is a folder, and not one of Parquet files alone. "
            f"Name its files with a glob, like {str(folder / '*.csv')!r}."
        )
    return sorted(files)


def fixed_folder(pattern: str) -> Path:
    """The deepest folder that holds all that a pattern can match."""
    if os.path.exists(pattern):
        return Path(pattern) if os.path.isdir(pattern) else Path(pattern).parent
    return Path(*takewhile(lambda part: not re.search(r"[*?[]", part), Path(pattern).parts))


def is_parquet(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1" or path.lower().endswith((".parquet", ".pq"))
