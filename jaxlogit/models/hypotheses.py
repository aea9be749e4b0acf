"""The methods of a `Fit` that work on its estimates: their covariance, functions and tests."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxlogit.data.checks import dense
from jaxlogit.engine.host import host_settings
from jaxlogit.errors import warn
from jaxlogit.inference import density, estimates, wald
from jaxlogit.inference.anova import anova as type_two_tests
from jaxlogit.inference.covariance import kind_of
from jaxlogit.inference.estimates import Function
from jaxlogit.inference.summary import LEVEL
from jaxlogit.inference.table import Table
from jaxlogit.models.fitted import FittedModel

if TYPE_CHECKING:
    import pandas as pd


def covariance(
    fit: FittedModel, cov: str | None = None, *, cluster: object = None
) -> "pd.DataFrame":
    """The covariance matrix of the estimates, labelled by the keys of `estimates`.

    `cov` and `cluster` are as in `summary`. The rows and columns of a term that is aliased or
    diverges are NaN. Where the summary withholds all errors, so is everything, with a warning.
    """
    import pandas as pd

    named, errors = fit._named(), fit._errors_for(cov, cluster)
    matrix = np.full((len(named.keys),) * 2, np.nan)
    if errors.covariance is None:
        warn(errors.notes[0])
    else:
        is_finite = np.isfinite(named.values)
        kept = np.ix_(*[named.places[is_finite]] * 2)
        matrix[np.ix_(is_finite, is_finite)] = errors.covariance.in_data()[kept]
    index = pd.Index(named.keys)
    index.names = ["class", "term"][-index.nlevels :]
    return pd.DataFrame(matrix, index, index)


def design(fit: FittedModel, data: object = None) -> "pd.DataFrame":
    """The model's terms for these rows, or by default for the training rows.

    It has a column for each of `terms`, and none for the intercept. An incomplete row is NaN.
    """
    import pandas as pd

    if data is None:
        dataset = fit._training("design() without data").problem.dataset
        dataset = dataset if dataset.grouping is None else dataset.grouping.given
        X, complete, index = dataset.X, None, dataset.used_index
    else:
        found = replace(fit.encoding, has_offset=False).design(data)
        X, complete, index = found.X, found.complete, pandas_index(data)
    X = dense(X).astype(float)
    if complete is not None:
        X[~complete] = np.nan
    return pd.DataFrame(X, index, list(fit.terms), copy=False)


def log_density(fit: FittedModel, b: Mapping[Hashable, ArrayLike]) -> jax.Array:
    """The summed log-likelihood plus any prior, as a pure JAX function of a dict like `estimates`.

    A penalty counts as the prior that it amounts to, and Firth's term as Jeffreys's prior, so the
    estimates are always its mode. It is computed in float64, and returned in JAX's default dtype.

    >>> nuts = blackjax.window_adaptation(blackjax.nuts, fit.log_density)
    """
    estimate = fit._training("log_density")
    return density.log_density(estimate, fit._named(), fit.loglik - estimate.loglik, b)


def delta_method(
    fit: FittedModel,
    function: Function,
    cov: str | None = None,
    level: float = LEVEL,
    *,
    cluster: object = None,
) -> Table:
    """Any function of the estimates, with errors from its Jacobian.

    Parameters
    ----------
    function
        A JAX function of a dict like `estimates`. It returns a number, an array, or a dict of
        those, whose keys then name the table's rows.
    cov, level, cluster
        As in `summary`.

    Examples
    --------
    >>> fit.delta_method(lambda b: -b["age"] / (2 * b["I(age ** 2)"])).table
    """
    errors = fit._errors_for(cov, cluster)
    with host_settings():
        return estimates.delta_method(fit._named(), errors, function, level)


def wald_test(
    fit: FittedModel,
    hypothesis: str | Sequence[str] | Function,
    cov: str | None = None,
    *,
    cluster: object = None,
) -> wald.ChiSquareTest:
    """A joint Wald test, with its `statistic`, `df` and `p_value`.

    Parameters
    ----------
    hypothesis
        Terms whose coefficients are all zero under the null, written as in the formula or in the
        summary; or a function, as in `delta_method`, that is zero under the null.
    cov, cluster
        As in `summary`.

    Examples
    --------
    >>> fit.wald_test("C(race) + age:smoke", cluster="clinic").p_value
    >>> fit.wald_test(lambda b: b["C(race)[T.2]"] - b["C(race)[T.3]"]).p_value
    """
    errors = fit._errors_for(cov, cluster)
    with host_settings():
        return wald.wald_test(fit._named(), errors, hypothesis)


def anova(
    fit: FittedModel, cov: str | None = None, method: str | None = None, *, cluster: object = None
) -> Table:
    """A type II test of each term: after all the others, but for interactions that contain it.

    Parameters
    ----------
    cov, cluster
        As in `summary`. Robust errors imply Wald tests.
    method
        "lr" for likelihood ratios, or "wald". By default the first, wherever it is defined.
    """
    with fit._rows("anova") as estimate:
        is_model_based = kind_of(estimate, cov, cluster) == "model"
        return type_two_tests(
            estimate, fit._named(), lambda: fit._errors_for(cov, cluster), method, is_model_based
        )


def pandas_index(data: object) -> "pd.Index | None":
    return data.index if hasattr(type(data), "iloc") else None  # type: ignore[attr-defined]
