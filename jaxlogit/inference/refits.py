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
_AXIS = "members"


class Member(NamedTuple):
    theta: Array  # where it starts
    normal: Array | None = None  # a unit vector, in the shared coordinates, that it may not move on
    weight: Array | None = None  # of each row


def in_memory(estimate: Estimate) -> Objective:
    """The fit's objective, on rows that a compiled loop can hold."""
    return replace(estimate.objective, rows=estimate.source.whole())


def chunk_size(estimate: Estimate, most: int, cells_per_member: int = 0) -> int:
    """Members that run at once. It depends on the data's shape alone, never on the machine."""
    n_scores, p = estimate.problem.shape
    cells = block_rows(p - 1) * n_scores * (2 * p if estimate.problem.model.firth else 8)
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

    @property
    def penalty(self) -> Penalty:
        return Penalty(jnp.zeros(len(self.root)), None, jnp.ones((1, len(self.root)), bool))

    def theta(self, move: Array) -> Array:
        theta = self.member.theta
        return theta + (self.root @ self._allowed(move[0])).reshape(theta.shape)

    def evaluate(self, move: Array, curvature: None = None) -> Point:
        point = self.objective.evaluate(self.theta(move))
        return point._replace(
            theta=move, gradient=self._allowed(point.gradient.ravel() @ self.root)[None]
        )

    def _allowed(self, vector: Array) -> Array:
        normal = self.member.normal
        return vector if normal is None else vector - normal * (normal @ vector)


@partial(jax.jit, static_argnames=("firth", "depth"))
def refit(
    objective: Objective, root: Array, members: Member, stopping: Stopping, firth: bool, depth: int
) -> tuple[Point, Array]:
    """Each member's last point and status code. `root` is the shared Information's."""

    def run(member: Member) -> tuple[Point, Array]:
        own = weighted(objective, member.weight)
        shared: Any = _Shared(Jeffreys(own) if firth else own, root, member)
        zeros = jnp.zeros((1, len(root)))
        solver = QuasiNewton(Diagonal(zeros, zeros + 1), depth)
        state, _ = run_compiled(
            solver, shared, stopping, start(solver, shared, zeros), batch_axis=_AXIS
        )
        theta = shared.theta(state.point.theta)
        if member.normal is not None:  # the gradient along the normal is the profile's slope
            return shared.objective.evaluate(theta), state.status
        return state.point._replace(theta=theta), state.status

    return jax.vmap(run, axis_name=_AXIS)(members)
