"""Newton's method: θ ← θ - H⁻¹g, damped only where H is not positive definite."""

from dataclasses import dataclass

import jax
import numpy as np

from jaxlogit.core.arrays import Array, inverse_factor
from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import HESSIAN
from jaxlogit.solvers.loop import Proposal
from jaxlogit.solvers.preconditioners import Cholesky


@jax.tree_util.register_static
@dataclass(frozen=True)
class Newton:
    """A `Solver` that factors the exact Hessian at every step."""

    request = HESSIAN
    patience = 8
    is_exact = True

    def init(self, objective: Objective, theta: Array) -> None:
        return None

    def propose(
        self, objective: Objective, point: Point, memory: None, steps_left: Array
    ) -> tuple[Proposal, None]:
        hessian, gradient = objective.penalty.regularised(point.known_hessian), point.gradient
        if hessian.ndim == 2:
            step = Cholesky.of(hessian).solve(gradient)
            return Proposal(point.theta - step, step @ gradient), None
        # Of many fits on the host, one that would need damping stalls instead.
        root = inverse_factor(hessian)
        step = (root.mT @ (root @ gradient[..., None]))[..., 0]
        return Proposal(point.theta - step, np.vecdot(step, gradient)), None
