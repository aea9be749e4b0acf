"""The columns that a lasso is fitted on for the moment, and derivatives of the mean loss there.

Coefficients come for several fits at once, as (M, K, columns), so that they share each product.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import jax
import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.derivatives import Curvature, over_rows
from jaxlogit.core.model import Likelihood
from jaxlogit.core.objective import Objective, Penalty
from jaxlogit.core.rows import Rows, Summable
from jaxlogit.data.checks import is_sparse
from jaxlogit.engine.sources.source import HostRows, Source, add
from jaxlogit.engine.sources.wide import WideSource, write_gram
from jaxlogit.engine.threads import WORKERS, in_shares
from jaxlogit.solvers.proximal import loss_hessian, narrowed
from jaxlogit.solvers.quadratic import Face

ALL_COLUMNS = 256  # coefficients: up to here, choosing among them saves nothing
ROWS_PER_COEFFICIENT = 48  # in a sample for the Hessian
_SINGLE = Curvature(single=True)
_STALE = 0.15  # a change in the scores that calls for a new Hessian
_COMPILED_WIDTH, _HOST_WIDTH = 10, 4  # in one pass: rows of coefficients, and fits
_LEAST_COLUMNS, _LEAST_ROWS = 64, 2**10  # that compiled code is padded to
_COPIED_CELLS, _CONVERTED_CELLS = 2**24, 2**20
_MANY_COLUMNS = 2048  # past this, a copy of some pays however many rows there are
_LEAST_SHARE = 2**26  # multiplications that are worth waking a thread for


def most_columns(penalty: Penalty) -> int:
    """In use, for a Hessian. A ridge helps L-BFGS, which then wins sooner."""
    return max((1024 if penalty.ridge.any() else 2048) // len(penalty.free), 1)


def padded_count(objective: Objective, count: int) -> int:
    """Columns for a Hessian that needs `count`: one of a few sizes, where each compiles."""
    padded = 1 << (max(count, _LEAST_COLUMNS) - 1).bit_length()
    limit = 2 * most_columns(objective.penalty) if _is_compiled(objective.rows) else 0
    return max(min(padded, limit), count)


def is_worth_copying(objective: Objective) -> bool:
    """Whether a lasso chooses among many columns, which are at hand and not too long."""
    source: Any = objective.rows
    if type(source) not in (Source, WideSource) or not isinstance(source.X, np.ndarray):
        return False
    n, d = source.X.shape
    is_small = n * min(d, most_columns(objective.penalty)) <= _COPIED_CELLS + n * d / 4
    is_wide = d > max(min(n / 8, _MANY_COLUMNS), ALL_COLUMNS) and (d > n or is_small)
    return is_wide and objective.penalty.lasso is not None and source.frame.basis is None


def working_set(objective: Objective, n_fits: int) -> "WorkingSet":
    kind, width = _Copied if is_worth_copying(objective) else WorkingSet, _HOST_WIDTH
    if kind is WorkingSet and _is_compiled(objective.rows):
        width = max(_COMPILED_WIDTH // objective.likelihood.n_scores, 1)
    return kind(objective, width if n_fits > 1 else 1)


def _is_compiled(rows: Any) -> bool:
    """Whether XLA takes the products with X, and not SciPy or NumPy."""
    return isinstance(rows, Source) and not is_sparse(rows.X)


@dataclass
class Anchor:
    """The Hessian of the mean loss at one point of a working set."""

    theta: np.ndarray
    hessian: np.ndarray
    residual: float
    face: Face | None = None  # the last that was factored

    def distance(self, theta: np.ndarray) -> float:
        """How far a typical row's score is from its value here."""
        move = (theta - self.theta).ravel().astype(self.hessian.dtype)
        return float(np.sqrt(abs(move @ self.hessian @ move / self.hessian[0, 0])))


class WorkingSet:
    """The columns stay where they are, so each pass reads all of them."""

    def __init__(self, objective: Objective, width: int) -> None:
        """Passes are padded to `width` fits, so that they compile once."""
        self.whole, self.width = objective, width
        self.objective = objective  # the least that holds the working set
        self.scope: Any = slice(None)  # that objective's columns, among the whole's
        self.columns, self.penalty = np.arange(1), narrowed(objective.penalty, np.arange(1))
        self.anchor: Anchor | None = None

    def choose(self, columns: np.ndarray) -> None:
        self.columns, self.penalty = columns, narrowed(self.whole.penalty, columns)
        self.anchor = None

    def anchor_near(self, theta: np.ndarray, exact: bool) -> Anchor:
        """Unless `exact`, the last one may do, or one from a sample of the rows."""
        if exact or self.anchor is None or not self.anchor.distance(theta) < _STALE:
            self.anchor = Anchor(theta, *self._hessian(theta, may_sample=not exact))
        return self.anchor

    def widened(self, thetas: np.ndarray) -> np.ndarray:
        """With zeros for the other columns."""
        wide = np.zeros((*thetas.shape[:-1], len(self.whole.penalty.ridge)))
        wide[..., self.columns] = thetas
        return wide

    def gradients(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """And each fit's residual, as in a Point."""
        gradients, residuals = self.all_gradients(self.widened(thetas))
        return gradients[..., self.columns], residuals

    def all_gradients(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `gradients`, but from and for all columns."""
        return self._pass(self.whole.rows, thetas)

    def _pass(
        self, rows: Summable, thetas: np.ndarray, pull: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        count, n_scores, p = thetas.shape
        stacked = np.zeros((self.width * n_scores, p))
        stacked[: count * n_scores] = thetas.reshape(-1, p)
        sums, sizes, weight = rows.sum(_gradient_sums, self.whole.likelihood, stacked, pull)
        return sums.reshape(self.width, n_scores, -1)[:count] / weight, sizes[:count] / weight

    def _hessian(self, theta: np.ndarray, may_sample: bool) -> tuple[np.ndarray, float]:
        objective: Any = self.whole
        worthwhile = theta.size // (16 + 16 * self.width)  # a Hessian may cost a few passes
        stride = min(worthwhile, objective.rows.n_rows // (ROWS_PER_COEFFICIENT * theta.size))
        if may_sample and stride > 1:
            objective = replace(objective, rows=objective.rows.sample(stride))
        return loss_hessian(objective, self.widened(theta), self.columns, _SINGLE)


class _Copied(WorkingSet):
    """The columns of a wide array are copied side by side, and NumPy multiplies them."""

    def __init__(self, objective: Objective, width: int) -> None:
        super().__init__(objective, width)
        self.source = cast(Source, objective.rows)
        n = self.source.n_rows
        y, weight, offset = self.source.columns(0, n)
        weight = np.ones(n) if weight is None else weight
        padding = (0, max(1 << (n - 1).bit_length(), _LEAST_ROWS) - n)
        offset = None if offset is None else np.pad(offset, padding)[:, None]
        self.store = np.empty((0, n))
        self.rows = _CopiedRows(self.store.T, np.pad(y, padding), np.pad(weight, padding), offset)
        self.choose(self.columns)

    def choose(self, columns: np.ndarray) -> None:
        """Gathering from rows is slow, so those that stay keep their places if they can."""
        order, count = np.zeros(len(columns) - 1, int), len(columns) - 1
        old = self.columns[1 : count + 1]
        order[: len(old)] = np.where(np.isin(old, columns), old, 0)
        places, new = np.flatnonzero(order == 0), np.setdiff1d(columns[1:], order)
        order[places] = new
        if count > len(self.store):
            kept, self.store = self.store[: len(old)], np.empty((2 * count, self.source.n_rows))
            self.store[: len(old)] = kept
        self.store[places] = (self.source.X[:, new - 1] - self.source.frame.centre[new - 1]).T
        super().choose(np.append(0, order))
        self.rows, self.scope = self.rows._replace(X=self.store[:count].T), self.columns
        self.objective = Objective(self.whole.likelihood, self.rows, self.penalty)

    def gradients(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._pass(self.rows, thetas)

    def all_gradients(self, thetas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._pass(self.rows, thetas[..., self.columns], self._pull_all)

    def _pull_all(self, slopes: np.ndarray) -> np.ndarray:
        X, firsts = self.source.X, slopes.sum(1, keepdims=True)
        step = max(_CONVERTED_CELLS // X.shape[1], 1)
        sums = _sum_spans(lambda span: slopes[:, span] @ X[span], len(X), step)
        return np.hstack([firsts, sums - firsts * self.source.frame.centre])

    def _hessian(self, theta: np.ndarray, may_sample: bool) -> tuple[np.ndarray, float]:
        return loss_hessian(self.objective, theta, np.arange(theta.shape[1]), _SINGLE)


class _CopiedRows(HostRows):
    """A block that NumPy multiplies, so any width will do. All but X is padded to a few lengths."""

    def scores(self, theta: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(theta), len(self.y)))
        scores[:, : len(self.X)] = theta[:, 1:] @ self.X.T + theta[:, :1]
        return scores if self.offset is None else scores + self.offset.T

    def pull(self, values: np.ndarray) -> np.ndarray:
        return super().pull(values[:, : len(self.X)])

    def gram(self, values: np.ndarray, single: bool = False) -> np.ndarray:
        (n, d), dtype = self.X.shape, np.float32 if single else np.float64

        def part(each: np.ndarray, span: slice) -> np.ndarray:
            X, gram = self.X[span], np.empty((1 + d, 1 + d), dtype)
            write_gram(X, each[span], np.empty((len(X), 1 + d), dtype, order="F"), gram)
            return gram

        step = max(-(-n // WORKERS), _LEAST_SHARE // (d + 1) ** 2, 256)
        return np.stack([_sum_spans(partial(part, each), n, step) for each in values])

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(self, *args)


def _sum_spans(function: Callable[[slice], np.ndarray], n: int, step: int) -> np.ndarray:
    spans = [slice(start, min(start + step, n)) for start in range(0, n, step)]
    return add(in_shares(lambda share: add(map(function, share)), spans))


def _gradient_sums(
    block: Rows, likelihood: Likelihood, thetas: Array, pull: Any
) -> tuple[Array, ...]:
    """`pull` replaces the block's own, to reach columns that it does not hold."""
    slopes = block.per_row(_row_slopes, likelihood, block.scores(thetas), block.y, block.weight)
    sizes = abs(slopes).reshape(len(thetas) // likelihood.n_scores, -1).sum(1)
    return (pull or block.pull)(slopes), sizes, block.weight.sum()


def _row_slopes(likelihood: Likelihood, scores: Array, y: Array, weight: Array) -> Array:
    # Without the barriers, XLA would redo these for each fit, and the slopes for each column.
    y, weight = jax.lax.optimization_barrier((y.astype(scores.dtype), weight))

    def of_fit(scores: Array) -> Array:
        return -over_rows(jax.grad(likelihood), scores, y, weight)

    slopes = jax.vmap(of_fit)(scores.reshape(-1, likelihood.n_scores, len(y)))
    return jax.lax.optimization_barrier(slopes).reshape(scores.shape)
