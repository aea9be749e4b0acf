"""Newton's method: θ ← θ - H⁻¹g, damped only where H is not positive definite."""

from dataclasses import dataclass

import jax

from jaxlogit.core.arrays import Array
from jaxlogit.core.derivatives import EXACT
from jaxlogit.core.objective import Objective, Point
from jaxlogit.solvers.loop import Proposal
from jaxlogit.solvers.metric import metric_of


@jax.tree_util.register_static
@dataclass(frozen=True)
class Newton:
    curvature = EXACT
    patience = 5

    def init(self, objective: Objective, theta: Array) -> None:
        return None

    def propose(self, objective: Objective, point: Point, memory: None, room: Array) -> Proposal:
        step = metric_of(EXACT, point.curvature, objective.penalty).solve(point.gradient)
        return Proposal(point.theta - step, (step * point.gradient).sum(), None)
