"""The columns that penalised fits are made on for the moment, with their Hessian."""

from dataclasses import replace

import numpy as np

from jaxlogit.core.derivatives import terms_at
from jaxlogit.core.objective import Objective
from jaxlogit.core.penalty import Penalty
from jaxlogit.core.row_derivatives import GRADIENT_ALONE, Request
from jaxlogit.core.rows import Block
from jaxlogit.engine import tuning
from jaxlogit.engine.path.hessian_products import HessianProducts
from jaxlogit.engine.path.shared_hessian import Hessian
from jaxlogit.engine.sources.blocks import DesignBlock
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.proximal import working_hessian

_SINGLE = Request("full", single=True, value=False)


def most_columns(penalty: Penalty) -> int:
    """Return how many columns may be in use for a Hessian to pay."""
    return max(
        tuning.ACTIVE_COEFFICIENTS // (1 + bool(penalty.ridge.any())) // penalty.layout.n_scores, 1
    )


def is_worth_copying(objective: Objective[Source]) -> bool:
    """Whether a lasso chooses among many columns, which are at hand and not too long."""
    source = objective.rows
    if (
        not source.can_take
        or source.frame.basis is not None
        or not isinstance(source.X, np.ndarray)
    ):
        return False
    n, d = source.X.shape
    is_small = n * min(d, most_columns(objective.penalty)) <= 8 * tuning.COPIED_CELLS + n * d / 4
    is_wide = d > max(min(n / 8, tuning.ACTIVE_COEFFICIENTS), tuning.ALL_COLUMNS)
    return is_wide and (d > n or is_small) and objective.penalty.lasso is not None


def working_set(objective: Objective[Source]) -> "WorkingSet":
    """Return a working set of the intercept alone."""
    return (_Copied if is_worth_copying(objective) else WorkingSet)(objective)


class WorkingSet:
    """The columns stay where they are, so each pass reads all of them."""

    is_copy = False

    def __init__(self, whole: Objective[Source]) -> None:
        self.whole = whole
        self.most_fits = max(tuning.PATH_SCORES // whole.layout.n_scores, 1)  # in one pass
        self.choose(np.arange(1))

    def choose(self, columns: np.ndarray) -> None:
        """Make these the columns. `objective` is then theirs, and `indices` are in theta."""
        self.columns, self.indices = columns, self.whole.layout.indices(columns)
        self.objective = self.whole.on_columns(columns, np.zeros(self.whole.layout.size))
        self.hessian: Hessian | None = None
        self.products = HessianProducts()

    def hessian_near(self, theta: np.ndarray, exact: bool) -> Hessian:
        """Return the Hessian at theta. Unless `exact`, the last one may do, or a sample's."""
        if exact or self.hessian is None or not self.hessian.distance(theta) < tuning.STALE_HESSIAN:
            self.hessian = Hessian(theta, *self._hessian(theta, may_sample=not exact))
        return self.hessian

    def widened(self, thetas: np.ndarray) -> np.ndarray:
        """Return thetas with zeros for the other columns."""
        wide = np.zeros((*thetas.shape[:-1], self.whole.layout.size))
        wide[..., self.indices] = thetas
        return wide

    def loss_gradients(self, thetas: np.ndarray) -> np.ndarray:
        """Return the mean loss's gradients in all coefficients, at whole thetas within the set."""
        penalty = self.whole.penalty
        return (
            replace(self.whole, penalty=penalty._replace(ridge=0 * penalty.ridge))
            .evaluate(thetas, GRADIENT_ALONE)
            .gradient
        )

    def alone(self) -> tuple[Objective[Source], np.ndarray | slice]:
        """Return the least objective on a Source that holds the set, and its places in theta."""
        return self.whole, slice(None)

    def _hessian(self, theta: np.ndarray, may_sample: bool) -> tuple[np.ndarray, np.ndarray]:
        objective, source = self.whole, self.whole.rows
        worthwhile = theta.size // (16 + 16 * self.most_fits)  # a Hessian may cost a few passes
        stride = min(worthwhile, source.n_rows // (tuning.AMPLE_ROWS * theta.size))
        if may_sample and stride > 1:
            objective = replace(objective, rows=source.sample(stride))
        return working_hessian(objective, self.widened(theta), self.columns, _SINGLE)


class _Copied(WorkingSet):
    """The columns of a wide array are copied side by side, so that passes read only them."""

    is_copy = True

    def __init__(self, whole: Objective[Source]) -> None:
        self.source, self.spread = whole.rows, whole.rows.spread()
        self.values = self.source.values(0, self.source.n_rows)
        self.store, self.columns = np.ones((1, self.source.n_rows)), np.arange(1)
        super().__init__(whole)
        self.most_fits = tuning.WIDE_PATH_FITS

    def choose(self, columns: np.ndarray) -> None:
        """Gathering from rows is slow, so columns that stay keep their places if they can."""
        order, count, old = np.full(len(columns), -1), len(columns), self.columns[: len(columns)]
        order[: len(old)] = np.where(np.isin(old, columns), old, -1)
        places, new = np.flatnonzero(order < 0), np.setdiff1d(columns, order)
        order[places] = new
        if count > len(self.store):
            kept, self.store = self.store[: len(old)], np.empty((2 * count, self.source.n_rows))
            self.store[: len(old)] = kept
        assert isinstance(self.source.X, np.ndarray)
        self.store[places] = (self.source.X[:, new - 1] - self.source.frame.centre[new - 1]).T
        rows = Source.of_design(self.store[:count].T, self.values, self.spread[order])
        self.columns, self.indices, self.hessian = order, self.whole.layout.indices(order), None
        self.copied = Objective(self.whole.model, rows, self.whole.penalty.on_columns(order))
        self.objective, self.products = self.copied, HessianProducts()

    def loss_gradients(self, thetas: np.ndarray) -> np.ndarray:
        model, layout = self.whole.model, self.objective.layout
        y, weight, offset = self.values.filled()
        block = DesignBlock(y, weight, offset, self.store[: len(self.columns)].T)
        slopes = terms_at(block, model, layout, GRADIENT_ALONE, thetas[:, self.indices]).gradient
        slopes = slopes[:, : layout.n_scores]
        sums = self.source.reweighted(slopes / block.weight.sum()).sum(_weighted_sum)
        return self.whole.layout.join(sums) * self.whole.penalty.free

    def alone(self) -> tuple[Objective[Source], np.ndarray | slice]:
        return self.copied, self.indices

    def _hessian(self, theta: np.ndarray, may_sample: bool) -> tuple[np.ndarray, np.ndarray]:
        return working_hessian(self.objective, theta, np.arange(len(self.columns)), _SINGLE)


def _weighted_sum(block: Block) -> np.ndarray:
    return block.weighted_sum(block.weight)
