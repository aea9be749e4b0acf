"""The choice of route for one fit. It depends on shapes and options alone, and can be printed.

Every route ends at the same optimum, by the same stopping rule; only the time differs.
"""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from jaxlogit.core.objective import Objective
from jaxlogit.core.row_derivatives import HESSIAN, Request
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.source import Source
from jaxlogit.options import SolverOptions
from jaxlogit.solvers.method import MOST_FOR_NEWTON

Route: TypeAlias = Literal[
    "newton",  # the exact Hessian at every step
    "preconditioned",  # L-BFGS, on the cheapest Hessian that works
    "proximal_newton",  # for a lasso
    "working_set",  # for a lasso, on some columns or with a sample's Hessian: a path of one
    "row_span",  # for a ridge on far more columns than rows: also a path of one
    "lbfgs",  # as asked for, with the columns' moments as its preconditioner
    "optax",  # as asked for, gradient steps included
]
DIAGONAL = Request("diagonal")
_FULL, _PER_CLASS = Request("full", single=True), Request("per_class", single=True)
_AUTO = SolverOptions()


@dataclass(frozen=True)
class Plan:
    """How to minimise one objective."""

    route: Route
    is_concave: bool  # so that slopes can stand in for values, and no Hessian needs damping
    hessian: Request = HESSIAN  # the first that a preconditioned fit takes
    stride: int = 1  # that Hessian is of every stride-th row
    starts_on_sample: bool = False  # unless given a start, first fit those rows
    compiles_pass: bool = False  # the gradient's, for this width
    otherwise: "Plan | None" = None  # takes over once this one has cost as much as that would

    def finer(self) -> "Plan":
        """Return the plan with its next better Hessian: from more rows, and at last in float64."""
        if self.stride > 1:
            return replace(self, stride=1)
        return replace(self, hessian=replace(self.hessian, single=False))


def plan(
    objective: Objective[Source],
    is_concave: bool,
    options: SolverOptions = _AUTO,
    may_follow: bool = True,
) -> Plan:
    """Return the quickest plan that the options allow. The objective's rows must be a Source.

    Unless it `may_follow`, that is no path of one, since those rely on the other routes.
    """
    layout, source = objective.layout, objective.rows
    assert isinstance(source, Source)
    n, size, solver = source.n_rows, layout.size, options.solver
    cells = n * source.n_columns * (1 if source.dtype == np.float64 else 4)  # BLAS needs a copy
    is_tall = cells >= tuning.TALL_CELLS and source.n_columns < tuning.TALL_COLUMNS
    compiles_pass = is_tall and layout.n_scores == 1 and not source.single
    most_stride = min(tuning.STRIDE, source.n_units // tuning.SAMPLE_GROUPS)
    is_plain = objective.prior is None and not layout.n_params
    if solver == "auto" and options.trace:  # then the steps matter, and are those of `solve`
        solver = (
            "newton" if objective.penalty.lasso is not None or size <= MOST_FOR_NEWTON else "lbfgs"
        )

    is_free = solver == "auto" and options.max_steps is None and options.stop_early
    if is_free and may_follow and has_small_span(objective, 1):
        return Plan("row_span", is_concave)
    if objective.penalty.lasso is not None:
        stride = min(n // max(tuning.AMPLE_ROWS * size, 4 * tuning.SAMPLE_ROWS), most_stride)
        if is_free and may_follow and is_plain and (stride > 1 or size > tuning.ALL_COLUMNS):
            return Plan(
                "working_set", is_concave, stride=max(stride, 1), starts_on_sample=stride > 1
            )
        return Plan("proximal_newton", is_concave)
    is_cheap = n * size**2 <= tuning.NEWTON_WORK or has_sparse_hessian(objective)
    if solver == "newton" or (solver == "auto" and is_cheap):
        return Plan("newton", is_concave)
    if solver != "auto":
        return Plan(
            "lbfgs" if solver == "lbfgs" else "optax", is_concave, compiles_pass=compiles_pass
        )

    if layout.n_scores * layout.width**2 > tuning.HESSIAN_CELLS:
        return Plan("preconditioned", is_concave, DIAGONAL, compiles_pass=compiles_pass)
    is_ridge = objective.penalty.covers_all_slopes

    def preconditioned(hessian: Request) -> Plan:
        is_full = hessian.hessian == "full"
        rows = tuning.RIDGE_BLOCK_ROWS if is_ridge and not is_full else tuning.HESSIAN_ROWS
        least = max(tuning.SAMPLE_ROWS, rows * (size if is_full else layout.width))
        # A sample would give a prior too much weight.
        stride = max(min(most_stride, n // least), 1) if objective.prior is None else 1
        starts = stride > 1 and (not is_full or is_ample(objective, stride))
        return Plan("preconditioned", is_concave, hessian, stride, starts, compiles_pass)

    full, per_class = (preconditioned(each) for each in (_FULL, _PER_CLASS))
    if not is_plain:
        fits = layout.n_scores == 1 or size**2 <= tuning.HESSIAN_CELLS
        return full if fits else preconditioned(DIAGONAL)
    if layout.n_scores > 1 and size > tuning.FULL_HESSIAN:
        return per_class
    if layout.n_scores > 1 and is_ridge and hessian_cost(objective, full) > tuning.CHEAP_HESSIAN:
        return replace(per_class, otherwise=full)
    return full


def has_small_span(objective: Objective[Source], n_fits: int) -> bool:
    """Whether these many ridge fits are quicker in the span of the rows."""
    source, penalty = objective.rows, objective.penalty
    if (
        penalty.lasso is not None
        or objective.prior is not None
        or not source.can_take
        or source.frame.basis is not None
    ):
        return False
    n = source.n_rows
    most = tuning.SPAN_ROWS if isinstance(source.X, np.ndarray) else tuning.SPARSE_SPAN_ROWS
    is_repaid = n <= min(most * (n_fits * objective.layout.n_scores) ** 0.5, 3 * most)
    return (
        is_repaid and tuning.SPAN_RATIO * n <= span_columns(objective).sum() >= tuning.ALL_COLUMNS
    )


def span_columns(objective: Objective[Source]) -> np.ndarray:
    """Return the columns, (p,), that have a ridge and are free to move."""
    penalty = objective.penalty
    return ~objective.layout.columns_in((penalty.ridge == 0) | ~penalty.free)


def has_sparse_hessian(objective: Objective) -> bool:
    """Whether the Hessian is best kept sparse. With a penalty on the levels, none is needed."""
    penalty, source = objective.penalty, objective.rows
    return bool(
        objective.layout.size > tuning.SPARSE_GRAM
        and isinstance(source, Source)
        and objective.prior is None
        and (~penalty.unpenalised).sum() < tuning.SPARSE_GRAM
        and not penalty.shiftable.any()
        and source.has_sparse_gram
    )


def working_rows(objective: Objective[Source]) -> int:
    """Return in how many rows to seek separation first; 0 if they would be too large a share."""
    count = max(
        tuning.WORKING_ROWS * objective.layout.size,
        tuning.SAMPLE_ROWS // 4,
        objective.rows.n_rows // 128,
    )
    return count * (objective.rows.can_take and 8 * count <= objective.rows.n_rows)


def is_ample(objective: Objective[Source], stride: int) -> bool:
    """Whether a sample is large enough for its fit to be near that of all rows."""
    return objective.rows.n_rows / stride >= tuning.AMPLE_ROWS * objective.layout.size


def hessian_cost(objective: Objective[Source], plan: Plan) -> float:
    """Return the plan's Hessian's cost in passes, by a rough model of nanoseconds on a CPU."""
    K, p, n = objective.layout.n_scores, objective.layout.width, objective.rows.n_rows
    if plan.hessian.hessian == "diagonal":
        return 5
    is_full = plan.hessian.hessian == "full"
    pass_cost, gram_cost = objective.rows.costs
    one_pass = n * (pass_cost * (1 + K / 6) + 6 * K) + 100 * K * p + 2e5
    blocks = K * (K + 1) / 2 if is_full else K
    products = n / plan.stride * blocks * gram_cost * (1 if plan.hessian.single else 1.8)
    factors = 0.03 * ((K * p) ** 3 if is_full else K * p**3)
    return 1 / plan.stride + (products + factors) / one_pass
