"""Any file as batches: its format picks the reader, whose failures become messages."""

import csv
import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from jaxlogit.data.files.csv import CsvFile, open_text
from jaxlogit.data.files.header import SEPARATORS, sample_size
from jaxlogit.data.files.paths import is_parquet
from jaxlogit.data.files.workbooks import read_stata, sheet_as_csv
from jaxlogit.data.frames import Batch
from jaxlogit.data.names import WORKBOOKS
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions

UNREAD = ".xls .xlsb .ods .sav .sas7bdat .xpt .rds .rda .rdata .feather .json .jsonl .zip .bz2 .xz"


def read_file(
    path: str, options: DataOptions, limit: int, kinds: Mapping[str, str], predicting: bool
) -> Iterator[Batch]:
    """At least one batch, each well within `limit` bytes. With 0, only the names count."""
    with explained(path, options):
        if text := as_text(path, options, None if limit else sample_size(options)):
            yield from text.batches(limit, kinds, predicting)
        elif is_parquet(path):
            from jaxlogit.data.files.parquet import read_parquet

            yield from read_parquet(path, limit, getattr(path, "columns", {}))
        else:
            yield from read_stata(path, options)


def as_text(path: str, options: DataOptions, n_lines: int | None) -> CsvFile | None:
    """A CSV file or a worksheet, good for so many lines; None for Parquet and Stata."""
    suffix = Path(path).suffix.lower()
    if is_parquet(path) or suffix == ".dta":
        return None
    if suffix in WORKBOOKS:
        text = sheet_as_csv(path, options, n_lines)
        return CsvFile(partial(io.StringIO, text), path, options, ",")
    if suffix in UNREAD.split():
        raise DataError(
            f"{path} is a {suffix} file, and those are not read. Save it as CSV, Parquet, "
            ".xlsx or .dta, or read it with pandas and pass the table."
        )
    return CsvFile(partial(open_text, path, options.encoding), path, options, SEPARATORS)


@contextmanager
def explained(path: str, options: DataOptions) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except UnicodeError as error:
        raise DataError(
            f"{path} is not {options.encoding.removesuffix('-sig')} text. Give its encoding, "
            'such as encoding="cp1252" or encoding="utf-16", or remove any NUL characters.'
        ) from error
    except (OSError, ValueError, LookupError, EOFError, csv.Error, zlib.error) as error:
        raise DataError(f"Cannot read {path}: {error}") from error
