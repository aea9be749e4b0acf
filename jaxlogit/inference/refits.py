"""Many fits near a finished one, under `vmap`: profiles and bootstrap replicates.

They share the fit's Hessian. With that as its metric, L-BFGS needs only a few gradients, and the
passes of all members become one matrix product.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.objective import Penalty, Point
from jaxlogit.core.rows import block_rows
from jaxlogit.engine.estimate import Estimate
from jaxlogit.solvers.loop import State, Stopping, run_compiled, start

AXIS = "members"
LEAST_ROWS = 512
_CHUNK_CELLS = 2**23


class Shared(NamedTuple):
    """The fit's inverse Hessian, as a metric."""

    root: Array  # of its Information

    def solve(self, gradient: Array) -> Array:
        return (self.root @ (gradient.ravel() @ self.root)).reshape(gradient.shape)


def refit(
    solver: Any, evaluate: Callable[[Array], Point], stopping: Stopping, theta: Array
) -> State:
    """One member's run, with no lasso. Call under a `vmap` whose axis is named AXIS."""
    objective: Any = SimpleNamespace(
        evaluate=lambda theta, curvature: evaluate(theta), penalty=Penalty(0, None, True)
    )
    state = start(solver, objective, theta)
    return run_compiled(solver, objective, stopping, state, batch_axis=AXIS)[0]


def chunk_size(estimate: Estimate, most: int, cells_per_member: int = 0) -> int:
    """Members that run at once. It depends on the data's shape alone, never on the machine."""
    n_scores, p = estimate.problem.shape
    n_rows = min(max(estimate.source.n_rows, LEAST_ROWS), block_rows(p - 1))
    cells = n_rows * n_scores * (2 * p if estimate.problem.model.firth else 8)
    cells += 4 * p**2 if estimate.problem.model.firth else 0
    room = max(_CHUNK_CELLS, estimate.source.n_rows * p)  # or large data would share few passes
    return int(np.clip(room // (cells + cells_per_member), 1, most))
