"""What `jaxlogit fit` prints: its results as text, or as one JSON object."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from jaxlogit.cli.messages import as_flags
from jaxlogit.data.labels import as_list
from jaxlogit.inference.table import Table
from jaxlogit.models.result import Fit
from jaxlogit.writing import strict_json

_FIT_ATTRIBUTES = ("status", "positive", "reference", "n_rows", "n_dropped", "loglik", "steps")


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
    if "cross_validation" in extras:
        extras["cross_validation"] = extras["cross_validation"].to_dict()
    content = {
        **{name: getattr(fitted, name) for name in (*_FIT_ATTRIBUTES, "aliased", "separated")},
        "classes": as_list(fitted.classes),
        "stats": summary.stats,
        **_table_as_json(summary),
        **{
            key: _table_as_json(each) if isinstance(each, Table) else each
            for key, each in extras.items()
        },
    }
    return json.dumps(strict_json(content), indent=2, allow_nan=False)


def _table_as_json(table: Table) -> dict[str, Any]:
    return {"heading": table.heading, "table": table.table, "notes": _notes(table)}


def _notes(table: Table) -> tuple[str, ...]:
    return tuple(map(as_flags, table.notes))
