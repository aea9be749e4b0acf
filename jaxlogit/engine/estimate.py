"""The result of one fit, with all that inference needs to go back to its rows."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from jaxlogit.core.layout import Layout
from jaxlogit.core.objective import Objective
from jaxlogit.engine.directions import Separation
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.sources.source import Source
from jaxlogit.solvers.drivers import Run
from jaxlogit.solvers.loop import Code


class Status(StrEnum):
    """How a fit ended. Each member equals its name in lower case.

    Attributes
    ----------
    CONVERGED
        The error is within `tol`.
    SEPARATED
        No finite maximum exists, as some terms separate the classes.
    MAX_STEPS
        The steps ran out.
    STALLED
        Steps no longer make progress, usually because `tol` is below rounding error.
    DIVERGED
        The objective ended higher than it began, or is not finite.

    Examples
    --------
    >>> fit.status == "converged"
    True
    """

    CONVERGED = "converged"
    SEPARATED = "separated"
    MAX_STEPS = "max_steps"
    STALLED = "stalled"
    DIVERGED = "diverged"

    @classmethod
    def of(cls, code: int | np.ndarray) -> "Status":
        """Return the status of a `Code`."""
        return cls[Code(int(code)).name]


@dataclass(frozen=True)
class Estimate:
    """A finished fit. `run.point.theta` is in the frame of the objective's rows.

    The objective's free entries leave out those that are aliased, and one for each direction in
    which the fit diverges, so its Hessian can be inverted.
    """

    problem: Problem
    objective: Objective[Source]
    run: Run
    aliased: np.ndarray  # shaped like theta
    diverging: np.ndarray  # likewise: +1, -1 or 0, in the data's units
    separation: Separation | None = None  # where that is why they diverge

    @classmethod
    def regular(cls, problem: Problem, objective: Objective[Source], run: Run) -> "Estimate":
        """Return a fit in which nothing is aliased or diverges."""
        none = np.zeros(problem.layout.size, int)
        return cls(problem, objective, run, none != 0, none)

    @property
    def source(self) -> Source:
        return self.objective.rows

    @property
    def layout(self) -> Layout:
        return self.problem.layout

    @property
    def status(self) -> Status:
        is_separated = self.diverging.any() and self.run.code != Code.DIVERGED
        return Status.SEPARATED if is_separated else Status.of(self.run.code)

    @property
    def theta(self) -> np.ndarray:
        """In the data's units."""
        return self.source.frame.to_data(self.layout, self.run.point.theta)

    @property
    def loglik(self) -> float:
        """Without the binomial coefficients of rows with trials."""
        return float(-self.run.point.loss * self.run.point.weight)

    @property
    def value(self) -> float:
        """The objective, without Firth's term, whose level depends on the frame."""
        return float(self.run.point.loss if self.problem.options.firth else self.run.point.value)
