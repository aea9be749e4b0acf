"""The one objective: the weighted mean loss, plus a penalty, less a log prior over the weight."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, Self, runtime_checkable

import jax
import numpy as np

from jaxlogit.core.arrays import Array, jnp, namespace
from jaxlogit.core.derivatives import SymmetricBlocks, derivatives
from jaxlogit.core.layout import Layout
from jaxlogit.core.penalty import Penalty
from jaxlogit.core.row_derivatives import GRADIENT, Request, over_rows
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.rows import ColumnSubset, Rows, Summable, scores

if TYPE_CHECKING:  # `typing` has defaults only from Python 3.13
    from typing_extensions import TypeVar

    RowsT = TypeVar("RowsT", bound=Summable, default=Summable, covariant=True)
else:
    from typing import TypeVar

    RowsT = TypeVar("RowsT", bound=Summable, covariant=True)
OtherRows = TypeVar("OtherRows", bound=Summable)

NOT_COMPUTED = np.array(np.nan)  # a value or a loss that was not requested; test for it with `is`


class Point(NamedTuple):
    """The objective, evaluated at theta. Several fits lie on the first axis of each field."""

    theta: Array
    value: Array
    gradient: Array  # of all but the lasso term; 0 where theta is not free
    hessian: Array | None  # without the ridge; see `PassSums` for the forms that are not "full"
    loss: Array  # the mean loss alone
    residual: Array  # the mean absolute derivative of a row's loss in its scores
    weight: Array  # of all rows

    @property
    def known_hessian(self) -> Array:
        """The Hessian, where the request included it."""
        assert self.hessian is not None
        return self.hessian


class Prior(Protocol):
    """A smooth term that is added to the summed log-likelihood."""

    def request(self, request: Request) -> Request:
        """Return what the pass over the rows must compute for this term to be evaluated."""

    def terms(
        self, objective: "Objective", point: Point, request: Request
    ) -> tuple[Array, Array, Array | None]:
        """Return minus the log density with its gradient, and its Hessian if that is requested."""


@runtime_checkable
class DifferentiablePrior(Protocol):
    """A prior whose log density JAX can differentiate."""

    def log_density(self, theta: Array, /) -> Array: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective(Generic[RowsT]):
    """The function that every solver minimises."""

    model: RowModel
    rows: RowsT
    penalty: Penalty
    prior: Prior | None = None
    # For a sample of the rows, what the loss and the prior are divided by in place of its weight.
    loss_weight: Array | None = None
    prior_weight: Array | None = None

    @property
    def layout(self) -> Layout:
        return self.penalty.layout

    def evaluate(self, theta: Array, request: Request = GRADIENT) -> Point:
        """Take one pass over the rows, for one theta or for several on a first axis."""
        penalty, layout, prior = self.penalty, self.layout, self.prior
        needed = request if prior is None else prior.request(request)
        inputs = layout.n_scores + layout.n_params
        width = math.prod(theta.shape[:-1]) * (inputs**2 if needed.hessian == "full" else inputs)
        sums = self.rows.sum(derivatives, self.model, layout, needed, theta, width=width)

        weight = sums.weight if self.loss_weight is None else self.loss_weight
        hessian = sums.hessian
        if hessian is not None:
            hessian = hessian.matrix() if isinstance(hessian, SymmetricBlocks) else hessian
            hessian = hessian / _for_each(weight, 2).astype(hessian.dtype)
        loss = NOT_COMPUTED if sums.loss is None else sums.loss / weight
        value = loss if loss is NOT_COMPUTED else loss + penalty.value(theta)
        gradient = sums.gradient / _for_each(weight, 1) + penalty.ridge * theta
        residual = sums.residual / weight
        if prior is not None:
            plain = Point(theta, value, gradient, hessian, loss, residual, weight)
            more, slope, curvature = prior.terms(self, plain, request)
            total = weight if self.prior_weight is None else self.prior_weight
            value, gradient = value + more / total, gradient + slope / _for_each(total, 1)
            if request.hessian == "full":
                assert curvature is not None
                hessian = hessian + curvature / _for_each(total, 2)
        gradient = namespace(gradient).where(penalty.free, gradient, 0)
        value = value if request.value else NOT_COMPUTED
        hessian = hessian if request.hessian else None
        return Point(theta, value, gradient, hessian, loss, residual, weight)

    def on_columns(self, columns: Array, theta: Array) -> "Objective":
        """Return the objective, less its prior, in these columns. The others stay as in theta."""
        rows: Summable = self.rows
        if len(columns) < self.layout.width:
            rows = ColumnSubset(rows, columns, self.layout.coefficients(theta))
        return replace(self.with_rows(rows), penalty=self.penalty.on_columns(columns), prior=None)

    def with_rows(self, rows: OtherRows) -> "Objective[OtherRows]":
        """Return the objective on other rows, which may be of another kind."""
        weights = self.loss_weight, self.prior_weight
        return Objective(self.model, rows, self.penalty, self.prior, *weights)

    def with_free(self, free: Array) -> Self:
        """Return the objective with other entries of theta free to move."""
        return replace(self, penalty=self.penalty._replace(free=free))


def _for_each(values: Array, axes: int) -> Array:
    """Give a number for each fit the trailing axes with which it broadcasts."""
    return values.reshape(values.shape + (1,) * axes) if values.ndim else values


def differentiable_value(objective: Objective, theta: Array) -> Array:
    """Return the value on `Rows` in one piece, which JAX can differentiate in every argument."""
    model, rows, layout = objective.model, objective.rows, objective.layout
    assert isinstance(rows, Rows)
    params = jnp.broadcast_to(layout.params(theta)[:, None], (layout.n_params, len(rows.y)))
    inputs = jnp.concatenate([scores(rows, layout.coefficients(theta)), params])
    unweighted = over_rows(model, inputs, rows.y, jnp.ones_like(rows.weight))
    # Masking a result would leave its NaN in the gradient, so mask the arguments too.
    usable = (rows.weight != 0) | jnp.isfinite(unweighted)
    safe = jnp.where(usable, inputs, 0), jnp.where(usable, rows.y, 0)
    total = over_rows(model, *safe, rows.weight).sum()
    if objective.prior is not None:
        assert isinstance(objective.prior, DifferentiablePrior)
        total = total + objective.prior.log_density(theta)
    return -total / rows.weight.sum() + objective.penalty.value(theta)
