"""Saved models: one strict JSON file, with no training rows and nothing that is ever run."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxlogit.core.model import Likelihood
from jaxlogit.data.encoding import Encoding
from jaxlogit.data.labels import as_list
from jaxlogit.engine.estimate import Status
from jaxlogit.engine.host import host_settings
from jaxlogit.inference.statistics import NAMES
from jaxlogit.inference.summary import Summary
from jaxlogit.inference.table import NUMBERS
from jaxlogit.options import ModelOptions
from jaxlogit.writing import replacing, strict_json

if TYPE_CHECKING:
    from jaxlogit.models.result import Fit

FORMAT, VERSION = "jaxlogit model", 1
_PROBE_SCORES = (-3.0, -0.7, 0.0, 0.4, 2.5)
_COUNTS = ("n_rows", "n_dropped", "steps")


def save(fit: "Fit", summary: Summary, path: str | os.PathLike[str]) -> None:
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise ValueError(
            f"Cannot save to {os.fspath(path)!r}: give a file in a folder that exists."
        )
    model = {field.name: getattr(fit.model, field.name) for field in fields(fit.model)}
    if callable(fit.model.likelihood):
        model["likelihood"] = {
            "name": getattr(fit.model.likelihood, "__name__", "a row function"),
            "values": _probe(fit.model.likelihood),
        }
    if fit.model.penalty_factor is not None:
        model["penalty_factor"] = np.asarray(fit.model.penalty_factor, float)
    columns = dict(summary.columns)
    if "class" in columns:
        columns["class"] = list(map(as_list(fit.classes).index, columns["class"]))
    content = strict_json(
        {
            "format": FORMAT,
            "version": VERSION,
            "model": model,
            "encoding": fit.encoding.to_json(),
            "coefficients": fit.theta,
            **{name: getattr(fit, name) for name in ("status", "loglik", "objective", *_COUNTS)},
            "aliased": fit.aliased,
            "separated": fit.separated,
            "summary": vars(summary) | {"columns": columns},
        },
        non_finite=str,  # which `float` reads back
    )
    text = json.dumps(content | {"checksum": _checksum(content)}, indent=1, allow_nan=False)
    with replacing(target) as draft:
        draft.write_text(text + "\n", encoding="utf-8")


def load(path: str | os.PathLike[str], *, likelihood: Callable[..., Any] | None = None) -> "Fit":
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
        own = saved["model"]["likelihood"]
        own = (str(own["name"]), _numbers(own["values"])) if isinstance(own, dict) else None
        if (own is None) == (likelihood is None):
            fit = _restored(saved, likelihood)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{name} is damaged: {cause}. Save the model again.") from None
    if own is None and likelihood is not None:
        raise ValueError(f"{name} uses the built-in likelihood. Leave out likelihood.")
    if own is not None and not (
        callable(likelihood) and np.allclose(_probe(likelihood), own[1], 1e-9, equal_nan=True)
    ):
        raise ValueError(
            f"{name} was fitted with a likelihood of your own ({own[0]!r}), and a file holds no "
            "code. Pass that same function: jl.load(path, likelihood=...)."
        )
    return fit


def _restored(saved: dict[str, Any], row: Callable[..., Any] | None) -> "Fit":
    from jaxlogit.data.dataset import Dataset
    from jaxlogit.engine.problem import likelihood_for
    from jaxlogit.models.result import Fit

    encoding = Encoding.from_json(saved["encoding"])
    model = ModelOptions(**saved["model"] | ({"likelihood": row} if callable(row) else {}))
    no_rows = Dataset(None, None, encoding, trials=() if encoding.has_trials else None)
    likelihood: Likelihood = likelihood_for(model.likelihood, no_rows)
    theta = _numbers(saved["coefficients"])
    if theta.shape != (likelihood.n_scores, len(encoding.terms) + 1):
        raise ValueError("the coefficients do not match the terms")
    return Fit(
        encoding=encoding,
        model=model,
        likelihood=likelihood,
        theta=theta,
        loglik=float(saved["loglik"]),
        objective=float(saved["objective"]),
        status=Status(saved["status"]),
        aliased=tuple(map(str, saved["aliased"])),
        separated=tuple(map(str, saved["separated"])),
        _summary=_restored_summary(saved["summary"], as_list(encoding.classes)),
        **{name: int(saved[name]) for name in _COUNTS},  # type: ignore[arg-type]
    )


def _restored_summary(saved: dict[str, Any], classes: list[Any]) -> Summary:
    given, columns = saved["columns"], dict[str, Any]()
    if "class" in given:
        columns["class"] = tuple(classes[index] for index in given["class"])
    columns["term"] = tuple(map(str, given["term"]))
    columns |= {name: _numbers(given[name]).reshape(len(given["term"])) for name in NUMBERS}
    stats = {name: saved["stats"][name] for name in NAMES}
    return Summary(
        tuple(map(str, saved["heading"])),
        columns,
        float(saved["level"]),
        tuple(map(str, saved["notes"])),
        {name: value if isinstance(value, int) else float(value) for name, value in stats.items()},
        str(saved["method"]),
        bool(saved["is_log_odds"]),
    )


def _probe(row: Callable[..., Any]) -> np.ndarray:
    """A few values of a row function, by which to know it again."""
    with host_settings():
        scores, labels = np.tile(_PROBE_SCORES, 2), np.repeat([0.0, 1.0], len(_PROBE_SCORES))
        return np.asarray(jax.jit(jax.vmap(row))(scores, labels))


def _numbers(values: Any) -> np.ndarray:
    return np.array(values, object).astype(float)


def _checksum(content: dict[str, Any]) -> str:
    """Of the values alone, so that reformatting the file is not damage."""
    values = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
