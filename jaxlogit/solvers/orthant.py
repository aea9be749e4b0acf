"""L-BFGS for a lasso with too many non-zero coefficients for a Hessian.

While no coefficient changes sign the objective is smooth. So take an L-BFGS step on those that are
non-zero or should be, and stop at zero any that would cross it.
"""

from typing import NamedTuple

from jaxlogit.core.arrays import Array, namespace, select
from jaxlogit.core.objective import Penalty, Point
from jaxlogit.solvers.loop import promised_change
from jaxlogit.solvers.metric import Diagonal
from jaxlogit.solvers.quasi_newton import History, two_loops

_DEPTH = 10


class OrthantWise(NamedTuple):
    """It works in the coordinates where the metric is the identity."""

    metric: Diagonal

    def init(self, theta: Array) -> History:
        zeros = namespace(theta).zeros((2, _DEPTH, theta.size), theta.dtype)
        return History(zeros[:, 0], zeros)

    def step(self, penalty: Penalty, point: Point, memory: History) -> tuple[Array, Array, History]:
        """The target, the decrement and the new memory."""
        xp, centre = namespace(point.theta), self.metric.centre
        unit, is_first = self.metric.inverse**0.5, xp.arange(centre.shape[1])[None] == 0
        shifted = point.theta + is_first * (centre * point.theta).sum(1, keepdims=True)
        x = (shifted / xp.where(unit > 0, unit, 1)).ravel()
        gradient = (unit * (point.gradient - centre * point.gradient[:, :1])).ravel()
        assert penalty.lasso is not None
        lasso = (unit * penalty.lasso[None]).ravel()
        now = xp.stack([x, gradient])
        change = (now - memory.last) * memory.last.any().astype(x.dtype)
        changes = xp.concatenate([change[:, None], memory.changes[:, :-1]], axis=1)

        sign = xp.where(x != 0, xp.sign(x), -xp.sign(gradient))
        on_face = (x != 0) | (abs(gradient) > lasso) | (lasso == 0)
        pull = xp.where(on_face, gradient + lasso * sign, 0)
        moves, bends = xp.where(on_face[None, None], changes, 0)
        is_sound = (xp.einsum("ij,ij->i", moves, bends) > 0)[:, None].astype(x.dtype)
        bends = bends * is_sound
        step, size = two_loops(pull, pull, moves * is_sound, bends, bends)

        def target_of(step: Array) -> Array:
            crosses = ((x - step) * sign < 0) & (lasso > 0)
            move = xp.where(
                crosses.reshape(unit.shape), -point.theta, -unit * step.reshape(unit.shape)
            )
            return point.theta + move - is_first * (centre * move).sum(1, keepdims=True)

        # Stopping some coefficients can spoil the step of the others, but never a gradient step.
        target = target_of(step)
        descent = -promised_change(penalty, point.theta, target, point.gradient)
        target = select(
            descent > 0.1 * (step @ pull), lambda: target, lambda: target_of(size * pull)
        )
        return target, xp.maximum(step @ pull, pull @ pull), History(now, changes)
