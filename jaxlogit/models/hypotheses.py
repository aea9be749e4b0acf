"""The methods of a `Fit` that work on its estimates: their covariance, functions and tests."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxlogit.data.checks import dense
from jaxlogit.docstrings import documented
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


@documented
def covariance(
    fit: FittedModel, cov: str | None = None, *, cluster: object = None
) -> "pd.DataFrame":
    """Return the covariance matrix of the estimates.

    Returns
    -------
    DataFrame
        Labelled by the keys of `estimates`. The row and column of a term that is aliased or
        diverges are NaN. Where the summary withholds all errors, so is everything, with a warning.

    Examples
    --------
    >>> fit.covariance().round(3)
    term       Intercept   dose    age
    term
    Intercept      0.035  0.007  0.000
    dose           0.007  0.083 -0.022
    age            0.000 -0.022  0.047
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
    """Return the design matrix: the model's terms for some rows.

    Parameters
    ----------
    data : array, sparse matrix, table or path
        New rows. By default, the training rows.

    Returns
    -------
    DataFrame
        A column for each of `terms`, and none for the intercept. An incomplete row is NaN.

    Examples
    --------
    >>> fit.design(held_out).shape
    (200, 2)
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
    """Return the summed log-likelihood plus any prior, as pure JAX, for a sampler.

    A penalty counts as the prior that it amounts to, and Firth's term as Jeffreys's prior, so the
    estimates are always its mode.

    Parameters
    ----------
    b : dict
        A value for each key of `estimates`.

    Returns
    -------
    scalar Array
        It is computed in float64, and returned in JAX's default dtype.

    Examples
    --------
    >>> print(f"{fit.log_density(fit.estimates):.1f} {fit.loglik:.1f}")
    -89.4 -89.4
    """
    estimate = fit._training("log_density")
    return density.log_density(estimate, fit._named(), fit.loglik - estimate.loglik, b)


@documented
def delta_method(
    fit: FittedModel,
    function: Function,
    cov: str | None = None,
    level: float = LEVEL,
    *,
    cluster: object = None,
) -> Table:
    """Estimate any function of the estimates, with errors from its Jacobian [1]_.

    Parameters
    ----------
    function : function
        A JAX function of a dict like `estimates`. It returns a number, an array, or a dict of
        those, whose keys then name the table's rows.

    Returns
    -------
    Table
        A row for each number, with the summary's columns.

    References
    ----------
    .. [1] Oehlert (1992), A note on the delta method.

    Examples
    --------
    >>> ratio = fit.delta_method(lambda b: b["age"] / b["dose"])
    >>> ratio.table[["estimate", "std_error"]].round(2)
       estimate  std_error
    0     -0.39        0.1
    """
    errors = fit._errors_for(cov, cluster)
    with host_settings():
        return estimates.delta_method(fit._named(), errors, function, level)


@documented
def wald_test(
    fit: FittedModel,
    hypothesis: str | Sequence[str] | Function,
    cov: str | None = None,
    *,
    cluster: object = None,
) -> wald.ChiSquareTest:
    """Test several restrictions on the estimates together, by Wald's chi-square statistic [1]_.

    Parameters
    ----------
    hypothesis : str, list of str or function
        Terms whose coefficients are all zero under the null, written as in the formula or in the
        summary; or a function, as in `delta_method`, that is zero under the null.

    Returns
    -------
    ChiSquareTest
        The `statistic`, `df` and `p_value`.

    References
    ----------
    .. [1] Wald (1943), Tests of statistical hypotheses concerning several parameters when the
       number of observations is large.

    Examples
    --------
    >>> fit.wald_test("dose + age").df
    2
    """
    errors = fit._errors_for(cov, cluster)
    with host_settings():
        return wald.wald_test(fit._named(), errors, hypothesis)


@documented
def anova(
    fit: FittedModel, cov: str | None = None, method: str | None = None, *, cluster: object = None
) -> Table:
    """Test each term after all the others, but for interactions that contain it: type II [1]_.

    Parameters
    ----------
    method : {"lr", "wald"}
        Likelihood ratios or Wald tests. By default the first, wherever they are defined. Robust
        errors imply Wald tests.

    Returns
    -------
    Table
        A row for each term, with its `statistic`, `df` and `p_value`.

    References
    ----------
    .. [1] Fox and Weisberg (2019), An R Companion to Applied Regression.

    Examples
    --------
    >>> fit.anova().table[["term", "statistic", "df"]].round(1)
       term  statistic  df
    0  dose       90.9   1
    1   age       15.5   1
    """
    with fit._rows("anova") as estimate:
        is_model_based = kind_of(estimate, cov, cluster) == "model"
        return type_two_tests(
            estimate, fit._named(), lambda: fit._errors_for(cov, cluster), method, is_model_based
        )


def pandas_index(data: object) -> "pd.Index | None":
    return data.index if hasattr(type(data), "iloc") else None  # type: ignore[attr-defined]
