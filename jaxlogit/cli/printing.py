"""What `jaxlogit fit` prints: its results as text, or as one JSON object."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from jaxlogit.cli.flags import as_flags
from jaxlogit.data.labels import as_list
from jaxlogit.inference.table import Table
from jaxlogit.models.result import Fit

_FACTS = ("status", "positive", "reference", "n_rows", "n_dropped", "loglik", "steps")


def as_text(results: Mapping[str, Any]) -> str:
    shown = dict(results)
    if (odds := results.get("odds_ratios")) is not None:
        names = {name: tuple(odds[name]) for name in ("class", "term") if name in odds}
        numbers = {name: odds[name].to_numpy() for name in odds if name not in names}
        shown["odds_ratios"] = Table(("Odds ratios",), names | numbers, shown["summary"].level, ())
    return "\n\n".join(
        str(replace(each, notes=_notes(each)) if isinstance(each, Table) else each)
        for each in shown.values()
    )


def as_json(fitted: Fit, results: Mapping[str, Any]) -> str:
    extras = dict(results)
    summary = extras.pop("summary")
    content = {
        **{name: getattr(fitted, name) for name in (*_FACTS, "aliased", "separated")},
        "classes": as_list(fitted.classes),
        "stats": summary.stats,
        **_strict(summary),
        **extras,
    }
    return json.dumps(_strict(content), indent=2, allow_nan=False, default=str)


def _strict(value: Any) -> Any:
    """Plain values, with null for NaN and text for the infinities, which JSON lacks."""
    if isinstance(value, Table):
        value = {"heading": value.heading, "table": value.table, "notes": _notes(value)}
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, Mapping):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    return value


def _notes(table: Table) -> tuple[str, ...]:
    return tuple(map(as_flags, table.notes))
