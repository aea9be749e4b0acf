"""L-BFGS on top of a metric: the closer that is to the Hessian, the less is left to learn."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax

from jaxlogit.core.arrays import Array, namespace, select, solve_triangular
from jaxlogit.core.objective import Objective, Penalty, Point
from jaxlogit.solvers.loop import Proposal
from jaxlogit.solvers.metric import Metric


class History(NamedTuple):
    theta: Array
    gradient: Array
    moves: Array  # (depth, Kp): changes of theta, newest first; zero where there is none yet
    bends: Array  # the changes of the gradient that went with them


@jax.tree_util.register_dataclass
@dataclass
class QuasiNewton:
    """`optax.scale_by_lbfgs` can start only from a multiple of the identity, hence this."""

    metric: Metric
    depth: int = field(default=10, metadata={"static": True})
    # Whether the metric knows nothing of how classes interact, and must be kept off the line
    # along which all classes move together.
    centres_classes: bool = field(default=False, metadata={"static": True})

    curvature = None
    patience = 50

    def init(self, objective: Objective, theta: Array) -> History:
        xp = namespace(theta)
        empty = xp.zeros((self.depth, theta.size), theta.dtype)
        return History(theta, xp.zeros_like(theta), empty, empty)

    def propose(self, objective: Objective, point: Point, memory: History, room: Array) -> Proposal:
        xp, gradient = namespace(point.theta), point.gradient.ravel()
        memory = _remember(memory, point)
        moves, bends = memory.moves, memory.bends

        def precondition(vector: Array) -> Array:
            return self._solve(objective.penalty, vector.reshape(point.theta.shape)).ravel()

        # The two-loop recursion, with each loop as one triangular solve.
        products = moves @ bends.T
        pairs = xp.diagonal(products)
        triangle = (xp.tril(products) + xp.diag(xp.where(pairs > 0, 0, xp.ones_like(pairs))))[None]
        alpha = solve_triangular(triangle, (moves @ gradient)[None])[0]
        newest = bends[0] @ precondition(bends[0])
        size = xp.where(newest > 0, pairs[0] / xp.where(newest > 0, newest, 1), 1)
        step = size * precondition(gradient - alpha @ bends)
        beta = solve_triangular(triangle, (pairs * alpha - bends @ step)[None], transposed=True)[0]
        step = step + beta @ moves
        decrement = xp.maximum(step @ gradient, precondition(gradient) @ gradient)
        return Proposal(point.theta - step.reshape(point.theta.shape), decrement, memory)

    def _solve(self, penalty: Penalty, gradient: Array) -> Array:
        if not self.centres_classes:
            return self.metric.solve(gradient)
        xp, shared = namespace(gradient), penalty.free.all(0, keepdims=True)
        step = self.metric.solve(gradient)
        return step - xp.where(shared, step.mean(0, keepdims=True), 0)


def _remember(memory: History, point: Point) -> History:
    xp = namespace(point.theta)
    move, bend = (point.theta - memory.theta).ravel(), (point.gradient - memory.gradient).ravel()
    moves, bends = select(
        move @ bend > 0,  # anything else would make the estimate indefinite
        lambda: (
            xp.concatenate([move[None], memory.moves[:-1]]),
            xp.concatenate([bend[None], memory.bends[:-1]]),
        ),
        lambda: (memory.moves, memory.bends),
    )
    return History(point.theta, point.gradient, moves, bends)
