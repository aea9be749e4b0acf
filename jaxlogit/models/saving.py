"""Saved models: one strict JSON file, with no training rows and nothing that is ever run."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogit.core.model import Likelihood, RowFunction
from jaxlogit.core.row_derivatives import GRADIENT
from jaxlogit.core.row_model import SMALL_GROUP, GroupModel
from jaxlogit.data.encoding import Encoding
from jaxlogit.data.labels import as_list
from jaxlogit.engine.estimate import Status
from jaxlogit.engine.family import Family
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.sources.compiled_group import group_terms
from jaxlogit.engine.sources.compiled_row import row_terms
from jaxlogit.errors import warn
from jaxlogit.inference.covariance import Errors
from jaxlogit.inference.estimability import Span
from jaxlogit.inference.layout import listing
from jaxlogit.inference.limits import DataLimit
from jaxlogit.inference.summary import Summary
from jaxlogit.inference.table import NUMBERS
from jaxlogit.models.fitted import FittedModel
from jaxlogit.options import ModelOptions, check_number
from jaxlogit.solvers.loop import Trace
from jaxlogit.writing import replacing, strict_json

FORMAT, VERSION = "jaxlogit model", 2  # 1 lacks params, span, limit, errors and default_threshold
MOST_BYTES = 2**29  # enough for about three million coefficients
_FINGERPRINT_SCORES = np.array([-3.0, -0.7, 0.0, 0.4, 2.5])
# The members of a Fit that are saved as they are, and how each is read back.
_PLAIN_FIELDS: dict[str, Callable[[Any], Any]] = {
    "status": Status,
    **dict.fromkeys(["loglik", "objective"], float),
    **dict.fromkeys(["n_rows", "n_dropped", "steps"], int),
    **dict.fromkeys(["aliased", "separated"], tuple),
}


def save(fit: FittedModel, path: str | os.PathLike[str]) -> None:
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir() or (target.exists() and not target.is_file()):
        raise ValueError(
            f"Cannot save to {os.fspath(path)!r}: give a file in a folder that exists."
        )
    content = _content(fit, fit.encoding)
    text = json.dumps(content | {"checksum": _checksum(content)}, indent=1, allow_nan=False)
    if len(text) >= MOST_BYTES:
        raise ValueError(
            f"The model would take over {MOST_BYTES // 2**20} MiB, the limit for a model file. "
            "Pickle it, or fit fewer terms."
        )
    with replacing(target) as draft:
        draft.write_bytes(text.encode() + b"\n")


def read(path: str | os.PathLike[str], likelihood: Likelihood | RowFunction | None) -> FittedModel:
    """Return the model in a file that `save` wrote."""
    name = repr(os.fspath(path))
    with Path(path).expanduser().open("rb") as file:
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe
        if size > MOST_BYTES or len(content := file.read(size or MOST_BYTES + 1)) > MOST_BYTES:
            raise ValueError(
                f"{name} is too large to be a saved model: the limit is {MOST_BYTES // 2**20} MiB."
            )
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
        if saved.pop("checksum") != _checksum(saved) or version not in (1, VERSION):
            raise ValueError("its content does not match its checksum")
        own, fields = saved["model"]["likelihood"], _read_fields(saved)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"{name} is damaged: {cause}. Save the model again.") from None
    if not isinstance(own, dict) and likelihood is not None:
        raise ValueError(f"{name} uses the built-in likelihood. Leave out likelihood.")
    if (fit := _with_likelihood(fields, own, likelihood)) is None:
        raise ValueError(
            f"{name} was fitted with a likelihood of your own ({own.get('name')!r}), and a file "
            "holds no code. Pass that same function or jl.Likelihood: "
            "jl.load(path, likelihood=...)."
        )
    return fit


def pickled(fit: FittedModel) -> dict[str, Any]:
    """Return a pickle's state: the file's content, and beside it what JSON cannot hold."""
    classes = fit.encoding.classes
    index = as_list(classes).index(fit.reference)
    numbered = replace(fit.encoding, classes=np.arange(len(classes)), reference=index)
    likelihood = fit.model.likelihood if callable(fit.model.likelihood) else None
    if isinstance(likelihood, Likelihood):  # a function of the class counts has done its work
        likelihood = replace(likelihood, params=fit.params or None)
    trace = fit.trace and tuple(fit.trace)
    return {
        "content": _content(fit, numbered),
        "classes": classes,
        "likelihood": likelihood,
        "trace": trace,
    }


def unpickled(state: dict[str, Any]) -> FittedModel:
    """Return the model in a pickle's state. Version 0.1.0 pickled a Fit's members themselves."""
    if "content" not in state:
        fields = {
            name: state[name] for name in ("encoding", "model", "theta", "_summary", *_PLAIN_FIELDS)
        }
        options = {name: x for name, x in vars(state["model"]).items() if name != "prior"}
        fields |= {"model": ModelOptions(**options), "params": {}, "trace": state["trace"]}
        return _with_family(fields, state["model"].likelihood)
    saved, trace = state["content"], state["trace"] and Trace(*state["trace"])
    if saved["version"] > VERSION:
        raise ValueError("This pickle is of a newer jaxlogit. Upgrade jaxlogit.")
    own, fields = (
        saved["model"]["likelihood"],
        _read_fields(saved, state["classes"]) | {"trace": trace},
    )
    if (fit := _with_likelihood(fields, own, state["likelihood"])) is None:
        raise ValueError(
            f"The likelihood {own['name']!r} no longer computes what this model was fitted with. "
            "Restore the function, and any globals that it reads."
        )
    return fit


def _content(fit: FittedModel, encoding: Encoding) -> dict[str, Any]:
    """Return what is saved, in JSON's values. A prior is left out: only fitting needs it."""
    model, summary = {k: v for k, v in vars(fit.model).items() if k != "prior"}, fit.summary()
    if callable(fit.model.likelihood):
        model["likelihood"] = {"name": fit.family.likelihood.name, "values": _row_fingerprint(fit)}
    if not isinstance(factor := fit.model.penalty_factor, Mapping | None):
        model["penalty_factor"] = np.asarray(factor, float)
    columns, classes = dict(summary.columns), as_list(fit.classes)
    if "class" in columns:
        columns["class"] = [None if k is None else classes.index(k) for k in columns["class"]]
    limit = None if fit._limit is None or fit._limit.reveals_rows(fit.n_rows) else fit._limit
    content = {
        "format": FORMAT,
        "version": VERSION,
        "model": model,
        "encoding": encoding.to_json(),
        "coefficients": fit.theta,
        "params": list(fit.params.items()),
        "span": fit._span and fit._span.to_json(),
        "limit": limit and limit.to_json(),
        "errors": fit._errors and fit._errors.to_json(),
        "default_threshold": fit.default_threshold,
        **{name: getattr(fit, name) for name in _PLAIN_FIELDS},
        "status": fit.status.value,
        "summary": vars(summary) | {"columns": columns},
    }
    return strict_json(content, non_finite=str)  # which `float` reads back


def _read_fields(saved: dict[str, Any], classes: np.ndarray | None = None) -> dict[str, Any]:
    """Return the members of a Fit that need no likelihood, perhaps with other class labels."""
    encoding, theta = Encoding.from_json(saved["encoding"]), _numbers(saved["coefficients"])
    if classes is not None:
        names, index = as_list(classes), encoding.reference
        positive = names[1 - index] if len(names) == 2 else None
        encoding = replace(encoding, classes=classes, reference=names[index], positive=positive)
    if theta.shape not in [(K, len(encoding.terms) + 1) for K in (1, len(encoding.classes))]:
        raise ValueError("the coefficients do not match the terms")
    check_number("the threshold", threshold := saved.get("default_threshold", 0.5), most=1)
    is_own = isinstance(saved["model"]["likelihood"], dict)
    return {
        "encoding": encoding,
        "model": ModelOptions(**saved["model"] | ({"likelihood": None} if is_own else {})),
        "theta": theta,
        "default_threshold": threshold,
        "_span": Span.from_json(saved["span"], theta.shape[1]) if saved.get("span") else None,
        "_limit": DataLimit.from_json(saved["limit"]) if saved.get("limit") else None,
        "params": {name: _numbers(value) for name, value in saved.get("params", [])},
        "_errors": saved.get("errors") and Errors.from_json(saved["errors"], theta.shape),
        "_summary": _restored_summary(saved["summary"], as_list(encoding.classes)),
        **{name: read(saved[name]) for name, read in _PLAIN_FIELDS.items()},
    }


def _with_likelihood(fields: dict[str, Any], saved: Any, given: Any) -> FittedModel | None:
    """Return the Fit, or None unless the `given` likelihood computes what the `saved` one did."""
    if not isinstance(saved, dict):
        return _with_family(fields, saved)
    if not callable(given):
        return None
    try:
        fit = _with_family(fields, given)
    except ValueError:
        return None
    now, then = _row_fingerprint(fit), _numbers(saved["values"])
    is_same = now.shape == then.shape and np.allclose(now, then, 1e-9, equal_nan=True)
    return fit if is_same else None


def _with_family(fields: dict[str, Any], likelihood: Any) -> FittedModel:
    """Trace the likelihood, and return the model that it makes with these fields."""
    fields, encoding = dict(fields), fields["encoding"]
    params, model = fields.pop("params"), replace(fields.pop("model"), likelihood=likelihood)
    with host_settings():
        family = Family.of(likelihood, len(encoding.classes), encoding.has_trials, lambda _: params)
    if family.model.n_scores != len(fields["theta"]):
        raise ValueError("The saved coefficients do not match the likelihood's classes.")
    fit = FittedModel(model=model, family=family, _params=family.start, **fields)
    _warn_of_unchecked_rows(fit)
    return fit


def _warn_of_unchecked_rows(fit: FittedModel) -> None:
    """Say so if what was saved cannot tell which predictions the training data determine."""
    if fit.aliased and fit._span is None:
        warn(
            "This model was saved by version 0.1.0, which did not record how "
            f"{listing(fit.aliased)} followed from the other terms. A row that breaks that "
            "relation gets an arbitrary prediction. Fit the model again to have such rows found."
        )
    if fit.separated and fit.family.can_separate and fit._limit is None:
        warn(
            f"The classes are separated by {listing(fit.separated)}, and without its training rows "
            "this model cannot tell which predictions depend on the direction that it took. "
            "Fit it again with a penalty."
        )


def _restored_summary(saved: dict[str, Any], classes: list[Any]) -> Summary:
    given = saved["columns"]
    columns = (
        {"class": tuple(None if k is None else classes[k] for k in given["class"])}
        if "class" in given
        else {}
    )
    columns |= {"term": tuple(given["term"])}
    numbers = {name: _numbers(given[name]).reshape(len(given["term"])) for name in NUMBERS}
    stats = {name: float(x) if isinstance(x, str) else x for name, x in saved["stats"].items()}
    saved = saved | {name: tuple(saved[name]) for name in ("heading", "notes")}
    saved |= {"columns": {**columns, **numbers}, "stats": stats}
    return Summary(**saved)


def _row_fingerprint(fit: FittedModel) -> np.ndarray:
    """Return the row function's values at fixed scores, to tell if it is the same on loading."""
    model = fit.family.model
    if isinstance(model, GroupModel):
        scores = np.cos(np.arange(SMALL_GROUP))[:, None] * _FINGERPRINT_SCORES
        inputs = np.concatenate([scores, np.tile(fit._params[:, None], len(_FINGERPRINT_SCORES))])
        with host_settings():
            return -group_terms(model, inputs, np.eye(*scores.shape)).loss
    scores = np.cos(np.arange(model.n_scores))[:, None] * np.tile(
        _FINGERPRINT_SCORES, model.n_classes
    )
    y = np.arange(model.n_classes).repeat(len(_FINGERPRINT_SCORES))
    with host_settings():
        losses = row_terms(model, GRADIENT, scores, fit._params, y, np.ones(len(y))).loss
    assert losses is not None
    return -losses


def _numbers(values: Any) -> np.ndarray:
    return np.array(values, float)


def _checksum(content: dict[str, Any]) -> str:
    """Return a hash of the values alone, so that a reformatted file is not taken as damaged."""
    values = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
