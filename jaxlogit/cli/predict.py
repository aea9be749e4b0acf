"""`jaxlogit predict`."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import WriteOptions, write_csv

from jaxlogit.cli.flags import given
from jaxlogit.cli.messages import messages_as_flags
from jaxlogit.cli.output import check_outputs
from jaxlogit.data.cells import factorize
from jaxlogit.data.design import Design
from jaxlogit.data.files.paths import expand
from jaxlogit.data.labels import as_list
from jaxlogit.data.names import spell
from jaxlogit.errors import warn
from jaxlogit.inference.response import refuse_groups
from jaxlogit.inference.table import LEVEL, critical_value
from jaxlogit.models.effects import design_predictions
from jaxlogit.models.result import Fit, load
from jaxlogit.text import printable, spreadsheet_safe
from jaxlogit.writing import replacing

_MEMORY = "300MB"  # larger batches would make prediction no quicker


def predict(
    model: Path,
    data: str,
    threshold: float | None,
    out: Path | None,
    keep: list[str] | None,
    groups: str | None,
    intervals: bool,
    level: float | None,
    **flags: Any,
) -> int:
    keep = list(dict.fromkeys(keep or ()))
    with messages_as_flags():
        fitted = load(model)
        fitted = fitted if threshold is None else fitted.with_threshold(threshold)
        level = _checked_level(fitted, intervals, level)
        check_outputs({"--out": out} if out else {}, [model, *expand(data)])
        encoding = replace(fitted.encoding, **given(missing=flags.pop("missing")))
        reading = given(keep=keep, memory_limit=_MEMORY, **flags)
        designs: Iterable[Design]
        if fitted.family.model.is_grouped:
            designs = [encoding.in_groups(data, groups, **reading)]
        elif groups is not None:
            raise ValueError("The model was fitted without groups. Leave out --groups.")
        else:
            designs = encoding.designs(data, **reading)
        if out is None:
            _write(fitted, designs, keep, level, sys.stdout)
        else:
            with replacing(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
                _write(fitted, designs, keep, level, file)
    return 0


def _checked_level(fitted: Fit, intervals: bool, level: float | None) -> float | None:
    """Return the coverage of the intervals, or None for none."""
    if not intervals:
        if level is not None:
            raise ValueError("--level needs --intervals.")
        return None
    refuse_groups(fitted.family, "--intervals")
    if (errors := fitted._errors_for()).covariance is None:
        raise ValueError(f"{errors.notes[0]} Leave out --intervals.")
    critical_value(level := LEVEL if level is None else level)
    return level


def _limits(fitted: Fit, design: Design, level: float) -> np.ndarray:
    """Return the lower limit of each class's probability, and then each upper limit."""
    numbers = design_predictions(fitted, design, fitted._errors_for(), level)
    count = 1 if fitted.family.model.is_binary else len(fitted.classes)
    limits = np.stack([numbers["lower"], numbers["upper"]]).reshape(2, count, -1)
    limits = np.concatenate([1 - limits[::-1], limits], axis=1) if count == 1 else limits
    return np.concatenate(limits[:, ::-1] if fitted.positive == fitted.classes[0] else limits)


def _write(
    fitted: Fit, designs: Iterable[Design], keep: Sequence[str], level: float | None, file: TextIO
) -> None:
    shown = printable if file.isatty() else str
    names = list(map(shown, as_list(fitted.classes)))
    added = [*(f"probability_{name}" for name in names), "prediction"]
    added += [f"{end}_{name}" for end in ("lower", "upper") for name in names if level]
    if taken := set(keep).intersection(added):
        raise ValueError(f"--keep {min(taken)} would repeat a column of the output. Rename it.")
    header = [*(spreadsheet_safe(shown(name)) for name in keep), *added]
    labels = pa.array(map(spreadsheet_safe, names))
    order = np.argsort(fitted.classes)
    n_blank = n_incomplete = n_unseen = 0
    for batch, design in enumerate(designs):
        proba = fitted.design_proba(design)
        blank = np.isnan(proba[:, 0])
        decided = fitted.decide(np.nan_to_num(proba))
        chosen = order[np.searchsorted(fitted.classes, decided, sorter=order)]
        *columns, codes = (pa.array(each, mask=blank) for each in [*proba.T, chosen])
        kept = (
            [] if design.kept is None else [_cells(each, shown) for _, each in design.kept.items()]
        )
        if batch == 0:  # only now, so that bad input leaves no header behind
            file.write(_csv([pa.array([name]) for name in header]))
        limits = _limits(fitted, design, level) if level and len(proba) else np.zeros((0, 0))
        ends = [pa.array(each, mask=np.isnan(each)) for each in limits]
        file.write(_csv([*kept, *columns, labels.take(codes), *ends]))
        n_blank += int(blank.sum())
        n_incomplete += 0 if design.complete is None else int((~design.complete).sum())
        n_unseen += design.n_unseen
    fitted.warn_of_inestimable(n_blank - n_incomplete, "have empty cells")
    causes = {"a missing value": n_incomplete - n_unseen, "an unseen level": n_unseen}
    for cause, count in causes.items():
        if count:
            warn(f"Rows with {cause} have empty cells for a prediction: {count:,} in all.")


def _cells(column: pd.Series, shown: Callable[[object], str]) -> pa.Array:
    """A kept column as text. That of a CSV file is as it was written."""
    codes, distinct = factorize(column)
    texts = [x if isinstance(x, str) else spell(x) for x in distinct.tolist()]
    safe = pa.array([spreadsheet_safe(shown(text)) for text in texts], pa.string())
    return safe.take(pa.array(codes, mask=codes < 0))


def _csv(columns: list[pa.Array]) -> str:
    """Return these columns as CSV rows. Arrow writes them, and quotes either all text or none."""
    texts = (column for column in columns if pa.types.is_string(column.type))
    needs_quotes = any(pc.any(pc.match_substring_regex(x, '[,;"\t\r\n]')).as_py() for x in texts)
    options = WriteOptions(include_header=False, quoting_style="needed" if needs_quotes else "none")
    text = pa.BufferOutputStream()
    write_csv(pa.table(columns, [""] * len(columns)), text, options)
    return text.getvalue().to_pybytes().decode()
