"""`Fit`: a fitted model, as a thin set of calls into the layers below."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from jaxlogit.core.model import Likelihood, RowFunction
from jaxlogit.docstrings import documented
from jaxlogit.inference.bootstrap import Bootstrap, bootstrap
from jaxlogit.inference.likelihood_ratio import LRTest, likelihood_ratio
from jaxlogit.inference.proportional_odds import proportional_odds_test
from jaxlogit.inference.summary import LEVEL
from jaxlogit.inference.table import Table
from jaxlogit.inference.wald import ChiSquareTest
from jaxlogit.models import assessment, decisions, effects, hypotheses, saving
from jaxlogit.models.fitted import FittedModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Fit(FittedModel):
    """A fitted model: what `fit` and `load` return.

    It is immutable, and its numbers are in the data's own units. The estimates are `coef`,
    `intercept` and `params`, and `summary()` gives them with their errors.

    Attributes
    ----------
    status : Status
        How the fit ended.
    steps : int
        How many steps the solver took.
    loglik : float
        The log-likelihood, summed over the rows.
    objective : float
        The mean loss plus any penalty and prior. Firth's term is left out.
    n_rows, n_dropped : int
        How many rows were used, and how many were dropped as incomplete.
    aliased : tuple of str
        The terms that the others determine, which are held at 0.
    separated : tuple of str
        The terms that have no finite estimate.
    trace : Trace or None
        The record of each step, if it was asked for.
    default_threshold : float
        The threshold of `predict` and `evaluate`: 0.5, unless `with_threshold` set another.
    theta : ndarray of shape (K, 1 + d)
        The intercept and the coefficients together. K is 1 unless each class has a score.
    model : ModelOptions
        The likelihood, penalty and prior, as they were given.
    encoding : Encoding
        How new data become the model's terms and classes.
    family : Family
        The traced likelihood and its properties.

    Examples
    --------
    >>> fit.status.value, fit.n_rows, fit.terms
    ('converged', 200, ('dose', 'age'))
    """

    def with_threshold(self, threshold: float) -> "Fit":
        """Return this model with another `default_threshold`, which `save` and a pickle keep.

        Parameters
        ----------
        threshold : float
            The probability above which to predict the positive class.

        Returns
        -------
        Fit

        Examples
        --------
        >>> fit.with_threshold(0.9).default_threshold
        0.9
        """
        if threshold is None:
            raise ValueError("The threshold is None, as it is when none attains the requirement.")
        return replace(self, default_threshold=self._checked_threshold(threshold))

    evaluate = decisions.evaluate
    threshold = decisions.threshold
    covariance = hypotheses.covariance
    design = hypotheses.design
    log_density = hypotheses.log_density
    delta_method = hypotheses.delta_method
    wald_test = hypotheses.wald_test
    anova = hypotheses.anova
    predictions = effects.predictions
    margins = effects.margins
    diagnostics = assessment.diagnostics
    validate = assessment.validate

    @documented
    def proportional_odds_test(
        self, cov: str | None = None, *, cluster: Any = None
    ) -> ChiSquareTest:
        """Test whether an ordinal model's slopes are the same at every cut, by score tests [1]_.

        Returns
        -------
        ChiSquareTest
            The test of all terms together, and in its `table` that of each.

        References
        ----------
        .. [1] Peterson and Harrell (1990), Partial proportional odds models for ordinal response
           variables.

        Examples
        --------
        >>> grade = y + (np.arange(400) % 3 == 0)
        >>> jl.fit(X, grade, likelihood="ordinal").proportional_odds_test().df
        2
        """
        with self._rows("proportional_odds_test") as estimate:
            return proportional_odds_test(estimate, cov, cluster)

    @documented
    def bootstrap(
        self, replicates: int = 1000, seed: int = 0, *, level: float = LEVEL, cluster: Any = None
    ) -> Bootstrap:
        """Refit on resamples of the rows, for standard errors and percentile intervals [1]_.

        Parameters
        ----------
        replicates : int
            How many resamples to draw.
        cluster : array or column name
            Each row's cluster, to resample whole clusters.

        Returns
        -------
        Bootstrap
            A table with the summary's columns, and the estimates of every replicate.

        References
        ----------
        .. [1] Efron and Tibshirani (1993), An Introduction to the Bootstrap.

        Examples
        --------
        >>> fit.bootstrap(50).coef.shape
        (50, 2)
        """
        with self._rows("bootstrap") as estimate:
            return bootstrap(estimate, replicates, seed, level, cluster)

    def plot(self, table: Table | None = None, *, intercept: bool = False) -> "Figure":
        """Draw estimates with their intervals.

        Parameters
        ----------
        table : Summary, Bootstrap, Margins or Predictions
            What to draw. By default, the summary.
        intercept : bool
            Whether to include the intercept.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> figure = fit.plot()
        """
        from jaxlogit.plots.coefficients import plot_coefficients

        if isinstance(table, effects.Predictions | effects.Margins):
            return table.plot()
        if table is not None and "estimate" not in table.columns:
            raise ValueError("plot takes a table of estimates, and this one has none.")
        return plot_coefficients(self.summary() if table is None else table, intercept)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its default summary as JSON, for `jl.load`. No rows are saved.

        Parameters
        ----------
        path : path
            The file to write.

        Examples
        --------
        >>> fit.save("model.json")
        """
        saving.save(self.without_rows(), path)

    def __getstate__(self) -> dict[str, Any]:
        return saving.pickled(self.without_rows())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(saving.unpickled(state)))

    def __deepcopy__(self, memo: Any = None) -> "Fit":
        return self  # it is immutable, and a copy by way of its state would lose the rows

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        dropped = f" ({self.n_dropped:,} dropped)" if self.n_dropped else ""
        aliased = f", aliased {self.aliased}" if self.aliased else ""
        return (
            f"<Fit {self.status.value}: {len(self.classes)} classes, {len(self.terms)} terms, "
            f"{self.n_rows:,} rows{dropped}, loglik {self.loglik:.6g}{aliased}>"
        )


def lr_test(small: Fit, large: Fit) -> LRTest:
    """Test a model against a larger one that contains it, by their likelihood ratio [1]_.

    Parameters
    ----------
    small, large : Fit
        Fits to the same rows, without a penalty, a prior, `firth` or sampling weights.

    Returns
    -------
    LRTest
        The `statistic`, `df` and `p_value`.

    References
    ----------
    .. [1] Wilks (1938), The large-sample distribution of the likelihood ratio for testing composite
       hypotheses.

    Examples
    --------
    >>> test = jl.lr_test(jl.fit(data, "y ~ dose"), fit)
    >>> round(test.statistic, 1), test.df
    (15.5, 1)
    """
    if not (isinstance(small, Fit) and isinstance(large, Fit)):
        raise ValueError("lr_test takes two fits: the smaller model, and then the larger.")
    with small._rows("lr_test") as inner, large._rows("lr_test") as outer:
        return likelihood_ratio(inner, outer)


def load(
    path: str | os.PathLike[str], *, likelihood: Likelihood | RowFunction | None = None
) -> Fit:
    """Read a model that `Fit.save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : path
        The file.
    likelihood : function or Likelihood
        The one that the model was fitted with, if it was your own.

    Returns
    -------
    Fit
        The model with its default summary, and without the training rows.

    Examples
    --------
    >>> fit.save("model.json")
    >>> jl.load("model.json").terms
    ('dose', 'age')
    """
    return Fit(**vars(saving.read(path, likelihood)))
