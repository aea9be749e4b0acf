"""`path`: one model at many penalties."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlogit.data.load import load
from jaxlogit.engine import progress
from jaxlogit.engine.estimate import Status
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.penalties import PathFinder, PathFits
from jaxlogit.engine.problem import Problem
from jaxlogit.errors import warn
from jaxlogit.options import GROUPS, check_number, split_keywords, takes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PENALTIES = 10_000
NOT_FOR_PATHS = ("penalty", "firth", "trace", "distributed")


@dataclass(frozen=True, eq=False)
class Path:
    """What `path` returns. Each array has an entry for each of m penalties, in the order given.

    Attributes
    ----------
    penalties : ndarray of shape (m,)
        The penalties.
    coef : ndarray of shape (m, d) or (m, K, d)
        The coefficients, in the data's units.
    intercept : ndarray of shape (m,) or (m, K)
        The intercepts.
    status, steps : ndarray of shape (m,)
        Each fit's `Status`, and how many steps it took.
    terms : tuple of str
        The names of the d terms.
    classes : ndarray
        The labels of the K classes.
    deviations : ndarray of shape (d,)
        Each term's weighted standard deviation.
    params : dict of ndarray
        The likelihood's own parameters, each with the penalties on its first axis.
    """

    penalties: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    status: np.ndarray
    steps: np.ndarray
    terms: tuple[str, ...]
    classes: np.ndarray
    deviations: np.ndarray
    params: dict[str, np.ndarray]

    @classmethod
    def of(cls, problem: Problem, penalties: np.ndarray, found: PathFits) -> "Path":
        encoding, status = problem.dataset.encoding, np.array(found.statuses, object)
        deviations = np.sqrt(problem.moments.variance[1:])
        coef, intercept = problem.layout.for_users(found.thetas)
        terms, classes = encoding.terms, encoding.classes.copy()
        params = problem.family.model.named_params(problem.layout.params(found.thetas))
        return cls(
            penalties, coef, intercept, status, found.steps, terms, classes, deviations, params
        )

    @property
    def n_nonzero(self) -> np.ndarray:
        """How many terms are in the model, for any class."""
        return (self.coef if self.coef.ndim == 2 else self.coef.any(axis=1)).astype(bool).sum(1)

    def plot(self, mark: float | None = None) -> "Figure":
        """Draw the standardised coefficients against the penalty.

        Parameters
        ----------
        mark : float
            A penalty at which to draw a line.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from jaxlogit.plots.path import plot_path

        standardised = self.coef * self.deviations
        return plot_path(self.penalties, standardised, self.terms, self.classes, mark)

    def __repr__(self) -> str:
        counts = self.n_nonzero
        return (
            f"<Path of {len(self.penalties)} penalties, {self.penalties.max():.3g} to "
            f"{self.penalties.min():.3g}: {counts.min()} to {counts.max()} of "
            f"{len(self.terms)} terms, {tally(self.status)}>"
        )


@takes(*GROUPS, without=NOT_FOR_PATHS)
def path(data: Any, target: Any, *, penalties: Any = 50, **keywords: Any) -> Path:
    """Fit one model at each of many penalties, each fit starting from those before it [1]_.

    The penalty is a ridge by default, and with `l1_ratio=1` the lasso.

    Returns
    -------
    Path
        The coefficients and the status at each penalty.

    References
    ----------
    .. [1] Friedman, Hastie and Tibshirani (2010), Regularization paths for generalized linear
       models via coordinate descent.

    Examples
    --------
    >>> jl.path(X, y, penalties=[0.5, 0.15, 0.01], l1_ratio=1).n_nonzero
    array([0, 1, 2])
    """
    reading, model, solving = options_for_many("path", keywords)
    penalties = checked_penalties(penalties)
    with (
        host_settings(),
        load(data, target, reading) as dataset,
        progress.showing("Fitting"),
    ):
        finder = PathFinder(Problem.of(dataset, model))
        values = finder.grid(penalties) if isinstance(penalties, int) else penalties
        result = Path.of(finder.problem, values, finder.solve(values, solving))
    warn_unless_all_converged(result.penalties, result.status, "fits of the path")
    return result


def options_for_many(name: str, keywords: Mapping[str, Any]) -> tuple[Any, ...]:
    if "penalty" in keywords:
        raise ValueError(f"{name} takes penalties, a count or a list of values, and no penalty.")
    options = split_keywords(keywords, *GROUPS)
    for keyword in ("firth", "trace"):
        if keywords.get(keyword):
            raise ValueError(f"{name} cannot take {keyword}=True. Use fit for that.")
    return options


def checked_penalties(penalties: Any) -> int | np.ndarray:
    if np.isscalar(penalties) or getattr(penalties, "shape", None) == ():
        name = "penalties, unless it is a list of values,"
        check_number(name, penalties, least=1, most=MOST_PENALTIES, whole=True)
        return int(penalties)
    problem = f"penalties must be a count, or 1 to {MOST_PENALTIES:,} finite numbers of at least 0."
    try:
        values = np.array(penalties, np.float64)
    except (TypeError, ValueError):
        raise ValueError(problem) from None
    is_list = values.ndim == 1 and 0 < len(values) <= MOST_PENALTIES
    if not (is_list and np.isfinite(values).all() and values.min() >= 0):
        raise ValueError(problem)
    return values


def tally(statuses: np.ndarray) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(statuses.ravel()).items())


def warn_unless_all_converged(penalties: np.ndarray, statuses: np.ndarray, what: str) -> None:
    if (failed := statuses != Status.CONVERGED).any():
        where = penalties[failed.reshape(len(penalties), -1).any(axis=1)]
        warn(
            f"Of the {statuses.size} {what}, some did not converge ({tally(statuses[failed])}), at "
            f"penalties from {where.max():.3g} down. A single fit there names the cause."
        )
