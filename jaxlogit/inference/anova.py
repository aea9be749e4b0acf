"""Type II tests: each term after all the others, but for the interactions that contain it.

The likelihood-ratio and Wald forms are those of `Anova` in R's car (Fox and Weisberg, 2019).
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache, partial

import numpy as np

from jaxlogit.core.penalty import Penalty
from jaxlogit.engine import progress
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.fit_one import fit_one
from jaxlogit.engine.problem import Problem
from jaxlogit.inference.covariance import Covariance, Errors
from jaxlogit.inference.estimates import DIVERGES, Estimates, withholding
from jaxlogit.inference.information import Information, Withheld, identified, is_settled
from jaxlogit.inference.likelihood_ratio import require_likelihood
from jaxlogit.inference.table import Table
from jaxlogit.inference.terms import formula_terms
from jaxlogit.inference.wald import chi_square, chi_square_columns, constraints_on
from jaxlogit.options import check_choice
from jaxlogit.solvers.drivers import Run, run_on_host
from jaxlogit.solvers.lbfgs import LBFGS
from jaxlogit.solvers.loop import Code, Stopping

_REFIT = Stopping(1e-7, 40)  # the error of the log-likelihood is about the square of that
# The statistic and degrees of freedom for dropping some columns from the whole model.
Test = Callable[[tuple[int, ...]], tuple[float, int]]


def anova(
    estimate: Estimate,
    estimates: Estimates,
    errors: Callable[[], Errors],
    method: str | None,
    is_model_based: bool,
) -> Table:
    """Call under `host_settings`. `errors` is called only for Wald tests."""
    terms, notes = formula_terms(estimates.encoding), []
    if not terms:
        raise ValueError("The model has no terms to test.")
    if method is not None:
        check_choice("method", method, ("lr", "wald"))
    try:
        if method != "wald":
            require_likelihood(estimate)
            if not is_model_based:
                raise Withheld("they take no robust covariance")
    except Withheld as reason:
        cause = str(reason).split(". ")[0]
        if method == "lr":
            raise ValueError(f"There are no likelihood-ratio tests: {cause}.") from None
        method, notes = "wald", [f"Likelihood ratios do not apply: {cause}."]
    test: Test = partial(_likelihood_ratio, estimate, cache(partial(Information.of, estimate)))
    title = "Type II likelihood-ratio tests"
    if method == "wald":
        found = errors()
        test, notes = partial(_wald, estimates, found.covariance), notes + found.notes
        title = f"Type II Wald tests{f'; {found.name}' * bool(found.name)}"

    obstacles: dict[str, np.ndarray] = {}
    test, rows = cache(test), []
    for index, term in enumerate(terms):
        progress.note(f"term {index + 1} of {len(terms)}")
        above = [j for other in terms if term.is_marginal_to(other) for j in other.columns.tolist()]
        try:
            both = test(tuple(sorted([*above, *term.columns.tolist()])))
            rest = test(tuple(above)) if above else (0.0, 0)
            if both[1] == rest[1]:
                raise Withheld("the other terms already span it")
            rows.append((both[0] - rest[0], both[1] - rest[1]))
        except Withheld as reason:
            rows.append((np.nan, 0))
            obstacles.setdefault(str(reason), np.zeros(len(terms), bool))[index] = True
    names = tuple(term.name for term in terms)
    notes += withholding(names, obstacles, "The test of")[1]
    heading = *estimates.summary.about, title
    return Table(heading, chi_square_columns(names, rows), np.nan, tuple(notes))


def _wald(
    estimates: Estimates, covariance: Covariance | None, columns: tuple[int, ...]
) -> tuple[float, int]:
    constraints = constraints_on(estimates, np.array(columns, int))
    if constraints[:, estimates.diverging].any():
        raise Withheld(DIVERGES)
    if covariance is None or not len(constraints):
        return np.nan, len(constraints)
    return chi_square(constraints @ estimates.theta, constraints, covariance)


def _likelihood_ratio(
    estimate: Estimate, information: Callable[[], Information], columns: tuple[int, ...]
) -> tuple[float, int]:
    problem, layout, best = estimate.problem, estimate.layout, estimate.run.point
    is_regular = not (estimate.aliased.any() or estimate.diverging.any())
    if is_regular and problem.is_classical and estimate.source.frame.basis is None:
        # Then so is any model within it, which needs no diagnosis.
        held = layout.by_column(np.isin(np.arange(layout.width), columns), False)
        held &= estimate.objective.penalty.free
        run = _refit_without(estimate, information(), held)
        if run.code == Code.CONVERGED:
            return float(2 * best.weight * (run.point.loss - best.loss)), int(held.sum())
    members = {each.name: getattr(problem, each.name) for each in fields(problem)}
    small = fit_one(_Submodel(**members, dropped=columns))
    if not is_settled(small):
        raise Withheld("the fit without it did not converge")
    df = identified(estimate).sum() - identified(small).sum()
    return 2 * (estimate.loglik - small.loglik), int(df)


def _refit_without(estimate: Estimate, information: Information, held: np.ndarray) -> Run:
    """Hold these entries at zero. The fit's quadratic model gives the start and the steps."""
    theta, root, objective = estimate.run.point.theta, information.root, estimate.objective
    basis, triangle = np.linalg.qr(root[held].T)
    start = theta - root @ basis @ np.linalg.solve(triangle.T, theta[held])
    rest = information._replace(root=(root - root @ basis @ basis.T) * ~held[:, None])
    objective = objective.with_free(objective.penalty.free & ~held)
    return run_on_host(LBFGS(rest), objective, _REFIT, objective.evaluate(start * ~held))


@dataclass(frozen=True, kw_only=True)
class _Submodel(Problem):
    """The problem with some columns' coefficients held at zero, which copies no rows."""

    dropped: tuple[int, ...]

    def penalty(
        self, strength: float, l1_ratio: float | None = None, standardize: bool = True
    ) -> Penalty:
        penalty = super().penalty(strength, l1_ratio, standardize)
        is_kept = ~np.isin(np.arange(self.layout.width), self.dropped)
        return penalty._replace(free=penalty.free & self.layout.by_column(is_kept, True))
