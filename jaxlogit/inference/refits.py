"""Many fits near a finished one, under `vmap`: profiles and bootstrap replicates.

They share the fit's Hessian. In coordinates where that is the identity, L-BFGS needs only a few
gradients, and the passes of all members become one matrix product.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.objective import Objective, Penalty, Point
from jaxlogit.core.rows import block_rows
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.firth import Jeffreys
from jaxlogit.solvers.loop import Stopping, run_compiled, start
from jaxlogit.solvers.metric import Diagonal
from jaxlogit.solvers.quasi_newton import QuasiNewton

_CHUNK_CELLS = 2**23
_LEAST_ROWS = 512
_AXIS = "members"


class Member(NamedTuple):
    theta: Array  # where it starts
    normal: Array | None = None  # a unit vector, in the shared coordinates, that it may not move on
    weight: Array | None = None  # of each row


def in_memory(estimate: Estimate) -> Objective:
    """The fit's objective, on rows that a compiled loop can hold."""
    return replace(estimate.objective, rows=estimate.source.whole())


def padded(objective: Objective) -> Objective:
    """With rows of no weight up to one of a few sizes, so that a new row count rarely compiles."""
    rows: Any = objective.rows
    n = len(rows.y)
    extra = -n % max(2 ** (n.bit_length() - 3), _LEAST_ROWS)

    def extended(column: Array, mode: Any = "edge") -> np.ndarray:
        return np.pad(np.asarray(column, float), [(0, extra)] + [(0, 0)] * (column.ndim - 1), mode)

    rows = jax.tree.map(extended, rows)._replace(weight=extended(rows.weight, "constant"))
    return replace(objective, rows=jax.device_put(rows))


def chunk_size(estimate: Estimate, most: int, cells_per_member: int = 0) -> int:
    """Members that run at once. It depends on the data's shape alone, never on the machine."""
    n_scores, p = estimate.problem.shape
    n_rows = min(max(estimate.source.n_rows, _LEAST_ROWS), block_rows(p - 1))
    cells = n_rows * n_scores * (2 * p if estimate.problem.model.firth else 8)
    cells += 4 * p**2 if estimate.problem.model.firth else 0
    return int(np.clip(_CHUNK_CELLS // (cells + cells_per_member), 1, most))


def weighted(objective: Objective, weight: Array | None) -> Objective:
    rows: Any = objective.rows
    return objective if weight is None else replace(objective, rows=rows._replace(weight=weight))


@dataclass(frozen=True)
class _Shared:
    """An objective in the shared coordinates, whose origin is the member's start."""

    objective: Objective | Jeffreys
    root: Array
    member: Member
    hasty: Point | None

    @property
    def penalty(self) -> Penalty:
        return Penalty(jnp.zeros(len(self.root)), None, jnp.ones((1, len(self.root)), bool))

    def theta(self, move: Array) -> Array:
        theta = self.member.theta
        return theta + (self.root @ self._allowed(move[0])).reshape(theta.shape)

    def evaluate(self, move: Array, curvature: None = None) -> Point:
        point = self.objective.evaluate(self.theta(move))
        if self.hasty is not None:  # the compiler leaves out the sums that go unused
            point = point._replace(value=self.hasty.value, residual=self.hasty.residual)
        return point._replace(
            theta=move, gradient=self._allowed(point.gradient.ravel() @ self.root)[None]
        )

    def _allowed(self, vector: Array) -> Array:
        normal = self.member.normal
        return vector if normal is None else vector - normal * (normal @ vector)


class _Hasty(QuasiNewton):
    patience = None  # type: ignore[assignment]


@partial(jax.jit, static_argnames=("firth", "depth"))
def refit(
    objective: Objective,
    root: Array,
    members: Member,
    stopping: Stopping,
    firth: bool,
    depth: int,
    hasty: Point | None = None,
) -> tuple[Point, Array, Array]:
    """Each member's last point, its status code, and its theta after the step that it proposed.

    `root` is the shared Information's. With `hasty`, the finished fit's point, passes compute only
    the gradient, at under half the cost. Steps then go unchecked, so a member that does not
    converge needs a careful run.
    """

    def run(member: Member) -> tuple[Point, Array, Array]:
        own = weighted(objective, member.weight)
        shared: Any = _Shared(Jeffreys(own) if firth else own, root, member, hasty)
        zeros = jnp.zeros((1, len(root)))
        solver = (QuasiNewton if hasty is None else _Hasty)(Diagonal(zeros, zeros + 1), depth)
        state = start(solver, shared, zeros)
        state, _ = run_compiled(solver, shared, stopping, state, batch_axis=_AXIS)
        theta, final = shared.theta(state.point.theta), shared.theta(state.proposal.target)
        if member.normal is not None:  # the gradient along the normal is the profile's slope
            return shared.objective.evaluate(theta), state.status, final
        gradient = (state.point.gradient[0] @ jnp.linalg.inv(_completed(root))).reshape(theta.shape)
        return state.point._replace(theta=theta, gradient=gradient), state.status, final

    return jax.vmap(run, axis_name=_AXIS)(members)


def _completed(root: Array) -> Array:
    """Invertible: with ones on the diagonal for coefficients that are not free."""
    return root + jnp.diag(jnp.diagonal(root) == 0)
