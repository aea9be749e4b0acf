"""Generators of data, `draw(rng, **settings) -> X, y, truth`: the built-in one, and any other."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxlogit.errors import suggest
from jaxlogit.inference.layout import INTERCEPT
from jaxlogit.runner.own_code import check_call, parameters
from jaxlogit.runner.schema import Gaussian
from jaxlogit.runner.truth import Truth

Generator: TypeAlias = Callable[..., tuple[Any, Any, Any]]


def gaussian(settings: Gaussian, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, Truth]:
    """Draw standard normal columns, with equal coefficients of alternating sign."""
    n, d, correlation = settings.n, settings.columns, settings.correlation
    X, signs = rng.standard_normal((n, d)), (-1.0) ** np.arange(d)
    for j in range(1, d if correlation else 0):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    lags = np.arange(1, d)
    variance = d + 2 * ((d - lags) * (-correlation) ** lags).sum()  # of X @ signs
    slopes = signs * np.sqrt(settings.signal / variance)
    y = (rng.logistic(size=n) < X @ slopes + settings.true_intercept).astype(int)
    truth: Truth = {f"x{j}": slope for j, slope in enumerate(slopes)}
    return X, y, {INTERCEPT: settings.true_intercept} | truth


def setting_names(generator: Generator) -> list[str]:
    """Return the settings that a generator names, after its `rng`."""
    first = list(inspect.signature(generator).parameters)[:1]
    return [name for name in parameters(generator) if name not in first]


def takes_any_setting(generator: Generator) -> bool:
    every = inspect.signature(generator).parameters.values()
    return any(each.kind == each.VAR_KEYWORD for each in every)


def check_settings(generator: Generator, keys: Collection[str]) -> None:
    """Refuse settings that do not match a generator's signature."""
    names = setting_names(generator)
    for key in () if takes_any_setting(generator) else keys:
        if key not in names:
            remedy = suggest(key, names) if names else "It has no settings."
            raise ValueError(f"data: The generator takes no {key!r}. {remedy}")
    check_call(generator, "data.generator", "rng", **dict.fromkeys(keys))


def drawn(generator: Generator, seed: int, target: str | None) -> tuple[Any, Any, Any]:
    """Return one draw's data and target, as `fit` takes them, and its truth."""
    found = generator(np.random.default_rng(seed))
    if not (isinstance(found, tuple | list) and len(found) == 3):
        raise ValueError("data.generator must return X, y and truth, which may be None.")
    X, y, truth = found
    if isinstance(y, pd.Series):
        y = y.array
    elif not (y is None or isinstance(y, pd.Categorical)):
        y = np.asarray(y)
    is_table = isinstance(X, pd.DataFrame | Mapping)
    if target is None:  # a copy, since a generator may fill the same array again
        return pd.DataFrame(X, copy=True) if is_table else np.array(X), y, truth
    table = pd.DataFrame(X, copy=True) if is_table else pd.DataFrame(np.array(X)).add_prefix("x")
    return table if y is None else table.assign(y=y), target, truth
