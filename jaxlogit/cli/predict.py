"""`jaxlogit predict`."""

import csv
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TextIO

from jaxlogit.cli.flags import Reading, Text, given, speaking_of_flags
from jaxlogit.cli.output import check_outputs
from jaxlogit.cli.startup import quick_imports
from jaxlogit.text import printable, spreadsheet_safe
from jaxlogit.writing import replacing

if TYPE_CHECKING:
    from jaxlogit.data.dataset import Design
    from jaxlogit.models.result import Fit


def predict(
    model: Path,
    data: str,
    /,
    *,
    threshold: float = 0.5,
    out: Path | None = None,
    offset: Text = None,
    missing: Literal["error", "drop"] | None = None,
    reading: Reading | None = None,
) -> int:
    """Write a CSV row for each row of data: the probability of each class, and the label.

    Columns are matched by name. By default, CSV files are read as they were for the fit.

    Parameters
    ----------
    model
        A file from jaxlogit fit --save.
    data
        A CSV or Parquet file, or a glob in quotes.
    threshold
        Of two classes, the positive is predicted where its probability exceeds this.
    out
        The file to write. By default, standard output.
    offset
        The column that is added to the score. By default, the fit's.
    missing
        With drop, an incomplete row gets empty cells. By default, as in the fit.
    """
    with quick_imports():
        from jaxlogit.data.files import expand
        from jaxlogit.models.saving import load

    with speaking_of_flags():
        fitted = load(model)
        check_outputs({"--out": out}, [model, *expand(data)])
        encoding = replace(fitted.encoding, **given(missing=missing))
        designs = encoding.designs(data, offset=offset, reading=given(reading))
        if out is None:
            _write(fitted, designs, threshold, sys.stdout)
        else:
            with replacing(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
                _write(fitted, designs, threshold, file)
    return 0


def _write(fitted: "Fit", designs: Iterable["Design"], threshold: float, file: TextIO) -> None:
    import numpy as np
    import pyarrow as pa
    from pyarrow.csv import WriteOptions, write_csv

    from jaxlogit.data.labels import as_list
    from jaxlogit.errors import warn

    names = list(map(printable if file.isatty() else str, as_list(fitted.classes)))
    header = [*(f"probability_{name}" for name in names), "prediction"]
    labels = pa.array(map(spreadsheet_safe, names))
    # Arrow is many times quicker than the csv module, but quotes either all text or none.
    is_plain = not set("".join(names)) & set(',;"\t\r\n')
    options = WriteOptions(include_header=False, quoting_style="none" if is_plain else "needed")
    quoting: Any = csv.QUOTE_MINIMAL if is_plain else csv.QUOTE_ALL
    n_incomplete = 0
    for batch, design in enumerate(designs):
        proba = fitted.design_proba(design)
        incomplete = np.isnan(proba[:, 0])
        chosen = np.searchsorted(fitted.classes, fitted.decide(np.nan_to_num(proba), threshold))
        *columns, codes = (pa.array(each, mask=incomplete) for each in [*proba.T, chosen])
        text = pa.BufferOutputStream()
        write_csv(pa.table([*columns, labels.take(codes)], header), text, options)
        if batch == 0:  # only now, so that bad input leaves no header behind
            csv.writer(file, lineterminator="\n", quoting=quoting).writerow(header)
        file.write(text.getvalue().to_pybytes().decode())
        n_incomplete += int(incomplete.sum())
    if n_incomplete:
        warn(
            f"Rows with a missing value have empty cells for a prediction: {n_incomplete:,} in all."
        )
