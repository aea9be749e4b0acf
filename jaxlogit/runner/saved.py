"""Reading a run folder: finished, interrupted, or an earlier release's. It runs no code."""

import base64
import html
import io
import json
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from jaxlogit.runner.analyses import Analysis
from jaxlogit.runner.batch import Row
from jaxlogit.runner.folder import LINE_END, RESULTS, current
from jaxlogit.runner.own_code import FOLDER
from jaxlogit.runner.result import FORMAT, TABLES, Experiment
from jaxlogit.runner.schema import Config, Data, Gaussian, ModelSection, checked
from jaxlogit.text import spreadsheet_safe
from jaxlogit.verification.verify import Report

_PROVENANCE = ("data", "classes", "started", "versions", "device", "code", "shard")
_OF_REPORT = ("findings", "passed", "notes", "overflows")
_MOST_BYTES = 2**30  # of results.json; the most runs that a config may have take a tenth of it


def read_folder(folder: Path) -> Experiment:
    if not (file := folder / RESULTS).is_file():
        raise ValueError(f"{folder} is not a run folder: it has no {RESULTS}.")
    if file.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{file} is too large: the limit is {_MOST_BYTES:,} bytes.")
    try:
        return _read(folder, json.loads(file.read_bytes()))
    except (KeyError, TypeError, AttributeError, RecursionError, json.JSONDecodeError) as error:
        raise ValueError(f"{folder} is damaged, or is not a run folder: {error!r:.200}") from error


def _read(folder: Path, results: dict[str, Any]) -> Experiment:
    if (version := results.get("format", 1)) > FORMAT:
        raise ValueError(f"{folder} was written by a later jaxlogit. Upgrade to read it.")
    config = checked(Config, results["config"])
    if version == 1:
        results = _from_format_1(results, config, folder)
    experiment = Experiment(
        config,
        folder,
        results["planned_runs"],
        results["roles"],
        {key: results[key] for key in _PROVENANCE},
        {
            each.relative_to(folder).as_posix(): each.read_bytes()
            for each in folder.glob(f"{FOLDER}/**/*")
            if each.relative_to(folder).as_posix() in results["code"] and not each.is_symlink()
        },
        timing=pd.DataFrame(results["timing"]),
        verification={
            name: Report(each["function"], *(tuple(each.get(k, ())) for k in _OF_REPORT))
            for name, each in results["verification"].items()
        },
        analyses=[Analysis.from_json(each, folder) for each in results["analyses"]],
        notes=results["notes"],
    )
    texts = {key: _value_among(values) for key, values in config.axes.items()}
    runs = _table(folder, "runs", texts | dict.fromkeys(("status", "reason", "data_hash"), _text))
    rows: list[Row] = [
        {"model": "default", "reason": "", "data_hash": ""} | row for row in runs.to_dict("records")
    ]
    if results["complete"] and len(rows) != experiment.planned_runs:
        raise ValueError(f"{folder} is damaged: runs.csv lacks some of its runs.")
    places = {row["run"]: index for index, row in enumerate(rows)}
    tables = {}
    for name in TABLES:  # a batch that was cut off may have rows here, and no runs
        table = _table(folder, name, {"class": _value_among(results["classes"]), "term": _text})
        table = table[table.run.isin(places)]
        tables[name] = [table.assign(run=table.run.map(places))]
    experiment.fill(rows, tables)
    experiment.complete = len(rows) == experiment.planned_runs
    experiment.judge_claims()
    return experiment


def _table(folder: Path, name: str, texts: dict[str, Callable[[str], object]]) -> pd.DataFrame:
    """Return a CSV file without any last line that was cut off. Other columns are numbers."""
    path = current(folder, name)
    whole = path.read_bytes().rpartition(LINE_END.encode())[0] if path.exists() else b""
    table = pd.read_csv(
        io.BytesIO(whole or b"run"),
        dtype=dict.fromkeys(texts, object),
        keep_default_na=False,
        na_values=[""],
    ).rename(columns=_text)
    for key in texts.keys() & set(table.columns):
        cells = table[key].fillna("")
        values = {cell: texts[key](cell) for cell in cells.unique()}
        table[key] = pd.Series([values[x] for x in cells], dtype=None if key == "term" else object)
    return table


def _text(cell: str) -> str:
    """Undo `spreadsheet_safe`."""
    return cell[1:] if cell and spreadsheet_safe(cell[1:]) == cell else cell


def _value_among(values: Iterable[object]) -> Callable[[str], object]:
    """Return a function that reads a cell, which is one of these values if it can be."""
    known: dict[object, object] = {each: each for each in values}
    known |= {spreadsheet_safe(each): each for each in known}

    def read(cell: str) -> object:
        if cell in known or not cell:
            return known.get(cell)
        with suppress(ValueError):
            if math.isfinite(number := float(cell)):
                return known.get(number, int(cell) if cell.lstrip("-").isdigit() else number)
        return {"True": True, "False": False}.get(cell, _text(cell))

    return read


def _from_format_1(results: dict[str, Any], config: Config, folder: Path) -> dict[str, Any]:
    """Return the results of jaxlogit 0.1.0, which kept its analyses' text only in the report."""
    report = folder / "report.html"
    page = report.read_text("utf-8") if report.exists() else ""
    sections = re.findall(r'(?s)</h2>\n<pre>(.*?)</pre>\n((?:<img class="analysis"[^>]*>)*)', page)
    analyses = []
    for index, each in enumerate(results["analyses"]):
        text, images = sections[index] if index < len(sections) else ("", "")
        figures = [{"png": base64.b64decode(x)} for x in re.findall(r'base64,([^"]*)', images)]
        analyses.append(each | {"text": html.unescape(text), "figures": figures})
    roles = {
        "data": [key for key in config.grid if key in Data.model_fields | Gaussian.model_fields],
        "model": [key for key in config.grid if key in ModelSection.model_fields],
    }
    return results | {
        "roles": roles,
        "analyses": analyses,
        "classes": [],
        "code": {},
        "shard": None,
    }
