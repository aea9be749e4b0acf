"""`jaxlogit predict`."""

import csv
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
from pyarrow.csv import WriteOptions, write_csv

from jaxlogit.cli.flags import given
from jaxlogit.cli.messages import speaking_of_flags
from jaxlogit.cli.output import check_outputs
from jaxlogit.data.dataset import Design
from jaxlogit.data.labels import as_list
from jaxlogit.data.source import expand
from jaxlogit.errors import warn
from jaxlogit.models.result import Fit
from jaxlogit.models.saving import load
from jaxlogit.text import printable, spreadsheet_safe
from jaxlogit.writing import replacing

_MEMORY = "300MB"  # larger batches would make prediction no quicker


def predict(model: Path, data: str, threshold: float, out: Path | None, **flags: Any) -> int:
    with speaking_of_flags():
        fitted = load(model)
        check_outputs({"--out": out} if out else {}, [model, *expand(data)])
        encoding = replace(fitted.encoding, **given(missing=flags.pop("missing")))
        designs = encoding.designs(data, memory_limit=_MEMORY, **given(**flags))
        if out is None:
            _write(fitted, designs, threshold, sys.stdout)
        else:
            with replacing(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
                _write(fitted, designs, threshold, file)
    return 0


def _write(fitted: Fit, designs: Iterable[Design], threshold: float, file: TextIO) -> None:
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
