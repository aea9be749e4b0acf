"""L-BFGS on top of a metric: the closer that is to the Hessian, the less is left to learn."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax

from jaxlogit.core.arrays import Array, namespace, select, solve_triangular
from jaxlogit.core.objective import Objective, Point
from jaxlogit.solvers.loop import Proposal
from jaxlogit.solvers.metric import Metric


class History(NamedTuple):
    """Flat vectors, in threes: theta, the gradient g, and M⁻¹g for the metric M."""

    last: Array  # (3, Kp)
    changes: Array  # (3, depth, Kp), newest first; zero where there is none yet


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class QuasiNewton:
    """`optax.scale_by_lbfgs` can start only from a multiple of the identity, hence this."""

    metric: Metric
    depth: int = field(default=10, metadata={"static": True})

    curvature = None
    patience = 50

    def init(self, objective: Objective, theta: Array) -> History:
        xp = namespace(theta)
        zeros = xp.zeros((3, self.depth, theta.size), theta.dtype)
        return History(xp.concatenate([theta.reshape(1, -1), zeros[1:, 0]]), zeros)

    def propose(self, objective: Objective, point: Point, memory: History, room: Array) -> Proposal:
        xp = namespace(point.theta)
        now = xp.stack([point.theta, point.gradient, self.metric.solve(point.gradient)])
        now = now.reshape(3, -1)
        change = now - memory.last
        changes = select(
            change[0] @ change[1] > 0,  # anything else would make the estimate indefinite
            lambda: xp.concatenate([change[:, None], memory.changes[:, :-1]], axis=1),
            lambda: memory.changes,
        )
        _, gradient, plain_step = now
        step, _ = two_loops(gradient, plain_step, *changes)
        decrement = xp.maximum(step @ gradient, plain_step @ gradient)
        target = point.theta - step.reshape(point.theta.shape)
        return Proposal(target, decrement, History(now, changes))


def two_loops(
    gradient: Array, plain_step: Array, moves: Array, bends: Array, plain_moves: Array
) -> tuple[Array, Array]:
    """The L-BFGS step, with each loop as one triangular solve; and the scale it gave the metric."""
    xp = namespace(gradient)
    products = moves @ bends.T
    pairs = xp.diagonal(products)
    triangle = (xp.tril(products) + xp.diag(xp.where(pairs > 0, 0, xp.ones_like(pairs))))[None]
    alpha = solve_triangular(triangle, (moves @ gradient)[None])[0]
    newest = bends[0] @ plain_moves[0]
    size = xp.where(newest > 0, pairs[0] / xp.where(newest > 0, newest, 1), 1)
    step = size * (plain_step - alpha @ plain_moves)
    beta = solve_triangular(triangle, (pairs * alpha - bends @ step)[None], transposed=True)[0]
    return step + beta @ moves, size
