"""Saved models: one strict JSON file, with no training rows and nothing that is ever run."""

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxlogit.data.dataset import Dataset
from jaxlogit.data.encoding import Encoding
from jaxlogit.data.labels import as_list
from jaxlogit.engine.estimate import Status
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.problem import likelihood_for
from jaxlogit.inference.summary import Summary
from jaxlogit.inference.table import NUMBERS
from jaxlogit.models.result import Fit
from jaxlogit.options import ModelOptions
from jaxlogit.writing import replacing, strict_json

FORMAT, VERSION = "jaxlogit model", 1
_PROBE_SCORES = (-3.0, -0.7, 0.0, 0.4, 2.5)
# The members of a Fit that are saved as they are, and how each is read back.
_PLAIN: dict[str, Callable[[Any], Any]] = {
    "status": Status,
    **dict.fromkeys(["loglik", "objective"], float),
    **dict.fromkeys(["n_rows", "n_dropped", "steps"], int),
    **dict.fromkeys(["aliased", "separated"], tuple),
}


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise ValueError(
            f"Cannot save to {os.fspath(path)!r}: give a file in a folder that exists."
        )
    model, summary = dict(vars(fit.model)), fit.summary()
    if callable(row := fit.model.likelihood):
        name = getattr(row, "__name__", "a row function")
        model["likelihood"] = {"name": name, "values": _probe(row)}
    if fit.model.penalty_factor is not None:
        model["penalty_factor"] = np.asarray(fit.model.penalty_factor, float)
    columns = dict(summary.columns)
    if "class" in columns:
        columns["class"] = list(map(as_list(fit.classes).index, columns["class"]))
    content = {
        "format": FORMAT,
        "version": VERSION,
        "model": model,
        "encoding": fit.encoding.to_json(),
        "coefficients": fit.theta,
        **{name: getattr(fit, name) for name in _PLAIN},
        "summary": vars(summary) | {"columns": columns},
    }
    content = strict_json(content, non_finite=str)  # which `float` reads back
    text = json.dumps(content | {"checksum": _checksum(content)}, indent=1, allow_nan=False)
    with replacing(target) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def load(path: str | os.PathLike[str], *, likelihood: Callable[..., Any] | None = None) -> Fit:
    """A model that `Fit.save` wrote. One with a row function of your own needs it again."""
    name, content = repr(os.fspath(path)), Path(path).expanduser().read_bytes()
    try:
        saved = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name} is damaged or is not a saved model: it is not valid JSON ({error})."
        ) from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError(f"{name} is not a saved jaxlogit model. Write one with fit.save(path).")
    if isinstance(version := saved.get("version"), int) and version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, which is newer than this jaxlogit reads "
            f"({VERSION}). Upgrade jaxlogit."
        )
    try:
        if saved.pop("checksum") != _checksum(saved) or version != VERSION:
            raise ValueError("its content does not match its checksum")
        fit, own = _restored(saved, likelihood), saved["model"]["likelihood"]
        values = _numbers(own["values"]) if isinstance(own, dict) else None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{name} is damaged: {cause}. Save the model again.") from None
    if values is None and likelihood is not None:
        raise ValueError(f"{name} uses the built-in likelihood. Leave out likelihood.")
    if values is not None and not (
        callable(likelihood) and np.allclose(_probe(likelihood), values, 1e-9, equal_nan=True)
    ):
        raise ValueError(
            f"{name} was fitted with a likelihood of your own ({own.get('name')!r}), and a file "
            "holds no code. Pass that same function: jl.load(path, likelihood=...)."
        )
    return fit


def _restored(saved: dict[str, Any], row: Any) -> Fit:
    encoding, theta = Encoding.from_json(saved["encoding"]), _numbers(saved["coefficients"])
    options = saved["model"]
    if isinstance(options["likelihood"], dict):  # `load` checks that this is the same function
        options = options | {"likelihood": row if callable(row) else None}
    model = ModelOptions(**options)
    no_rows = Dataset(None, None, encoding, trials=() if encoding.has_trials else None)
    likelihood = likelihood_for(model.likelihood, no_rows)
    if theta.shape != (likelihood.n_scores, len(encoding.terms) + 1):
        raise ValueError("the coefficients do not match the terms")
    summary = _restored_summary(saved["summary"], as_list(encoding.classes))
    plain = {name: read(saved[name]) for name, read in _PLAIN.items()}
    return Fit(encoding, model, likelihood, theta, **plain, _summary=summary)


def _restored_summary(saved: dict[str, Any], classes: list[Any]) -> Summary:
    given = saved["columns"]
    columns = {"class": tuple(classes[k] for k in given["class"])} if "class" in given else {}
    columns |= {"term": tuple(given["term"])}
    numbers = {name: _numbers(given[name]).reshape(len(given["term"])) for name in NUMBERS}
    stats = {name: float(x) if isinstance(x, str) else x for name, x in saved["stats"].items()}
    saved = saved | {name: tuple(saved[name]) for name in ("heading", "notes")}
    saved |= {"columns": {**columns, **numbers}, "stats": stats}
    return Summary(**saved)


def _probe(row: Callable[..., Any]) -> np.ndarray:
    """A few values of a row function, by which to know it again."""
    with host_settings():
        scores, labels = np.tile(_PROBE_SCORES, 2), np.repeat([0.0, 1.0], len(_PROBE_SCORES))
        return np.asarray(jax.jit(jax.vmap(row))(scores, labels))


def _numbers(values: Any) -> np.ndarray:
    return np.array(values, float)


def _checksum(content: dict[str, Any]) -> str:
    """Of the values alone, so that reformatting the file is not damage."""
    values = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
