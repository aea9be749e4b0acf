"""`cross_validate`: choose the penalty by the log loss on held-out rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlogit.data.dataset import Dataset
from jaxlogit.data.load import load
from jaxlogit.engine import progress
from jaxlogit.engine.estimate import Status
from jaxlogit.engine.folds import counts_of, held_out, mean_losses, scoring_weights
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.penalties import PathFinder, PathFits
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.threads import in_shares
from jaxlogit.errors import warn
from jaxlogit.inference.layout import listing
from jaxlogit.models.fit import warn_unless_converged
from jaxlogit.models.path import (
    NOT_FOR_PATHS,
    Path,
    checked_penalties,
    options_for_many,
    warn_unless_all_converged,
)
from jaxlogit.models.result import Fit
from jaxlogit.options import GROUPS, SolverOptions, takes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FOLD_TOL = 1e-5


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `cross_validate` returns: the held-out loss at each penalty, and the best model.

    Attributes
    ----------
    penalties : ndarray
        The penalties that were tried.
    scores, status : ndarray of shape (penalties, folds)
        The held-out mean log loss, and the `Status` of each fit.
    folds : tuple
        The labels of the folds, sorted.
    path : Path
        The fits to all rows.
    fit : Fit
        The fit to all rows at `best_penalty`.
    fold_sizes : ndarray
        The total weight of the rows that each fold scores.
    """

    penalties: np.ndarray
    scores: np.ndarray
    status: np.ndarray
    folds: tuple[Any, ...]
    path: Path
    fit: Fit
    fold_sizes: np.ndarray

    @property
    def mean_scores(self) -> np.ndarray:
        """Each penalty's mean score over the folds, which are weighted by size, as in glmnet."""
        return _mean(self.scores, self.fold_sizes)

    @property
    def standard_errors(self) -> np.ndarray:
        """The standard errors of `mean_scores`, from the spread between folds."""
        variance = _mean((self.scores - self.mean_scores[:, None]) ** 2, self.fold_sizes)
        return np.sqrt(variance / max(np.count_nonzero(self.fold_sizes) - 1, 1))

    @property
    def best_penalty(self) -> float:
        """The penalty with the lowest mean score; of equals, the largest."""
        return float(self.penalties[_best(self.penalties, self.mean_scores)])

    @property
    def one_se_penalty(self) -> float:
        """The largest penalty whose mean score is within one standard error of the best."""
        best, means = _best(self.penalties, self.mean_scores), self.mean_scores
        is_near = means <= means[best] + self.standard_errors[best]
        return float(self.penalties[is_near].max(initial=self.best_penalty))

    def plot(self) -> "Figure":
        """The mean score and its standard error at each penalty, with both choices marked."""
        from jaxlogit.plots.path import plot_scores

        choices = self.best_penalty, self.one_se_penalty
        return plot_scores(self.penalties, self.mean_scores, self.standard_errors, *choices)

    def to_dict(self) -> dict[str, Any]:
        """Return the penalties, the scores and both choices as plain values, for JSON."""
        arrays = ("penalties", "scores", "fold_sizes", "mean_scores", "standard_errors")
        return {
            "best_penalty": self.best_penalty,
            "one_se_penalty": self.one_se_penalty,
            **{name: getattr(self, name).tolist() for name in arrays},
        }

    def __repr__(self) -> str:
        best = _best(self.penalties, self.mean_scores)
        return (
            f"Cross-validation of {len(self.penalties)} penalties in {len(self.folds)} folds\n"
            f"Best penalty {self.best_penalty:.4g}: log loss {self.mean_scores[best]:.4g} ± "
            f"{self.standard_errors[best]:.2g}, with {self.path.n_nonzero[best]} of "
            f"{len(self.path.terms)} terms\n"
            f"Largest penalty within one standard error: {self.one_se_penalty:.4g}"
        )


@takes(*GROUPS, without=NOT_FOR_PATHS)
def cross_validate(
    data: Any, target: Any, *, penalties: Any = 50, folds: Any = 5, **keywords: Any
) -> CrossValidation:
    """Choose the penalty by the log loss on held-out folds [1]_, and refit all rows with it.

    The scaling of the columns is learnt in each training fold.

    Returns
    -------
    CrossValidation
        The scores, the `best_penalty`, and the `fit` there.

    References
    ----------
    .. [1] Hastie, Tibshirani and Friedman (2009), The Elements of Statistical Learning, 7.10.

    Examples
    --------
    >>> cv = jl.cross_validate(X, y, penalties=[1, 0.1, 0.001, 0], folds=3)
    >>> cv.best_penalty, cv.fit.predict(X[:3])
    (0.001, array([1, 1, 0]))
    """
    reading, model, solving = options_for_many("cross_validate", keywords)
    penalties = checked_penalties(penalties)
    with (
        host_settings(),
        load(data, _without(folds, target), reading, stream=False) as dataset,
        progress.showing("Cross-validating"),
    ):
        finder = PathFinder(Problem.of(dataset, model))
        parts = held_out(finder.problem.dataset, folds, solving.seed)
        values = finder.grid(penalties) if isinstance(penalties, int) else penalties
        whole = finder.solve(values, solving)
        outcomes = _in_pairs(partial(_fold, finder.problem, values, solving, whole), parts)
        scores, sizes, statuses, absent = zip(*outcomes.values(), strict=True)
        table, fold_sizes = np.column_stack(scores), np.array(sizes)
        best = _best(values, _mean(table, fold_sizes))
        is_warm = whole.statuses[best] == Status.CONVERGED and values[best] > 0
        fit = Fit.of(
            finder.estimate(values[best], solving, whole.thetas[best] if is_warm else None)
        )
    path = Path.of(finder.problem, values, whole)
    result = CrossValidation(
        values, table, np.array(statuses, object).T, tuple(outcomes), path, fit, fold_sizes
    )
    _warn(result, dict(zip(outcomes, absent, strict=True)))
    return result


def _without(folds: Any, target: Any) -> Any:
    """Return the target, as a formula that leaves any column of fold labels out of the terms."""
    is_column = isinstance(folds, str) and isinstance(target, str) and "~" not in target
    return f"`{target.strip('`')}` ~ . - `{folds}`" if is_column else target


def _in_pairs(work: Callable[[np.ndarray], Any], folds: Iterator[tuple[Any, np.ndarray]]) -> dict:
    """Two folds at a time, so that one's passes run while the other is in Python."""
    outcomes: dict[Any, Any] = {}
    while pair := list(islice(folds, 2)):
        progress.note(f"fold {len(outcomes) + 1}")
        for share in in_shares(lambda some: {name: work(held) for name, held in some}, pair):
            outcomes |= share
    return outcomes


def _fold(
    problem: Problem, values: np.ndarray, solving: SolverOptions, whole: PathFits, held: np.ndarray
) -> tuple[np.ndarray, float, list[Status], list[Any]]:
    """The held-out scores and weight, the statuses, and the classes that the training rows lack."""
    dataset, counts = problem.dataset, counts_of(problem.dataset)
    absent, is_known = _absent_classes(dataset, counts > held)
    if problem.layout.has_cuts:  # whose order only the rows of every class can keep
        held = is_known * held
    training = replace(dataset, counts=counts - held)
    finder = PathFinder(Problem.of(training, problem.options, like=problem))
    if solving.tol is None and solving.solver == "auto":
        # Held-out rows that lie far out magnify any error in the coefficients.
        varies = finder.variance > 0
        stretch = (problem.moments.variance[varies] / finder.variance[varies]).max(initial=1)
        solving = replace(solving, tol=max(_FOLD_TOL / stretch, 1e-9))
    found = finder.solve(values, solving, whole)
    weight = scoring_weights(dataset, is_known * held)
    return mean_losses(problem, weight, found.thetas), weight.sum(), found.statuses, absent


def _absent_classes(dataset: Dataset, training: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the classes that the training rows lack, and a mask of the other classes' rows.

    Only those rows are scored, as the loss of an absent class would be infinite.
    """
    y, encoding = dataset.y, dataset.encoding
    if len(encoding.classes) == 2:
        members = {encoding.reference: y < 1, encoding.positive: y > 0}
    else:
        members = {label: y == k for k, label in enumerate(encoding.classes.tolist())}
    absent = [label for label, rows in members.items() if not (rows & training).any()]
    return absent, ~np.any([np.zeros_like(training), *(members[label] for label in absent)], axis=0)


def _mean(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the weighted mean over the folds. One that had no rows to score holds NaN."""
    if not sizes.any():
        return np.full(len(values), np.nan)
    return np.average(values[:, sizes > 0], axis=1, weights=sizes[sizes > 0])


def _best(penalties: np.ndarray, means: np.ndarray) -> int:
    return int(np.lexsort((-penalties, means))[0])


def _warn(result: CrossValidation, absent: dict[Any, list[Any]]) -> None:
    if lacking := [str(fold) for fold, classes in absent.items() if classes]:
        labels = dict.fromkeys(str(label) for classes in absent.values() for label in classes)
        warn(
            f"Without fold {listing(tuple(lacking))}, the training rows lack the class "
            f"{listing(tuple(labels))}. No penalty could predict it, so its rows are left out of "
            "that fold's score. Merge rare classes, or choose other folds."
        )
    penalties, best = result.penalties, result.best_penalty
    warn_unless_all_converged(penalties, result.status, "fits of the folds")
    warn_unless_converged(result.fit)
    if len(set(penalties)) > 1 and best > 0 and best in (penalties.min(), penalties.max()):
        side, remedy = "smallest", "Try smaller penalties."
        if best == penalties.max():
            side, remedy = "largest", "Try larger penalties; or the terms may predict nothing."
        warn(f"The best penalty, {best:.3g}, is at the edge of the grid: the {side}. {remedy}")
