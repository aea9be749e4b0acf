"""The nonparametric bootstrap. A resample is only row weights, drawn a chunk of fits at a time."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.objective import Objective, Point
from jaxlogit.engine import progress
from jaxlogit.engine.batch import in_chunks
from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.engine.existence import proves_regular, unpenalised
from jaxlogit.engine.firth import Jeffreys
from jaxlogit.engine.sources.window import aligned
from jaxlogit.errors import warn
from jaxlogit.inference import layout, rows
from jaxlogit.inference.covariance import cluster_codes
from jaxlogit.inference.information import Information, Withheld, refuse_wide
from jaxlogit.inference.refits import AXIS, Shared, chunk_size, refit
from jaxlogit.inference.table import Table, critical_value, wald
from jaxlogit.options import check_number
from jaxlogit.solvers.loop import Code, Stopping, stopping_error
from jaxlogit.solvers.method import split_theta
from jaxlogit.solvers.quasi_newton import QuasiNewton

_TOL = 1e-5  # of the last point evaluated; the step from there, which is free, gains a digit
_DEPTH = 5
_SINGLE_PIVOT = 1e-3  # columns less collinear than this let float32 reach the tolerance
_MOST_MEMBERS = 64
_MOST_CELLS = 2**28  # of all replicates' coefficients
_PROOF_ROWS_PER_COEFFICIENT = 8
_MOST_MEAN_COUNT = 8  # up to which drawing observations one by one is the quicker way


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Table):
    """Replicates that are not `usable` hold NaN, and are left out of the table."""

    coef: np.ndarray  # (replicates, d), or (replicates, K, d)
    intercept: np.ndarray
    usable: np.ndarray  # (replicates,)
    n_separated: int  # not shown to have one finite maximum: separated, or short of a level
    n_failed: int  # did not converge


def bootstrap(
    estimate: Estimate, replicates: int, seed: int, level: float, cluster: Any
) -> Bootstrap:
    """Call under `host_settings`."""
    theta = estimate.run.point.theta
    check_number("replicates", replicates, least=2, most=_MOST_CELLS // theta.size, whole=True)
    check_number("seed", seed, whole=True)
    critical_value(level)
    _check(estimate)
    try:
        information = Information.of(estimate)
    except Withheld as reason:
        raise ValueError(f"The fit cannot be bootstrapped: {reason}.") from None
    sampler = _Sampler(estimate, cluster)
    thetas, converged, regular = _replicates(estimate, information, sampler, replicates, seed)
    usable = converged & regular
    with np.errstate(all="ignore"):
        thetas = np.where(usable[:, None, None], estimate.source.frame.to_data(thetas), np.nan)
    n_separated, n_failed = int((~regular).sum()), int((regular & ~converged).sum())
    notes = layout.irregular_terms(estimate)
    if not usable.all():
        notes.append(
            f"Of {replicates:,} replicates, {n_separated:,} were separated or collinear and "
            f"{n_failed:,} did not converge. They are left out, so the errors and intervals "
            "understate the uncertainty. For finite replicates, fit with firth=True or a penalty."
        )
        warn(notes[-1])
    if estimate.problem.model.penalty > 0:
        notes.append(
            "The fit is penalised, so these figures show how it varies and not its bias; tests "
            "are withheld. The penalty keeps the scales of the original columns."
        )
    numbers = _numbers(estimate, thetas[usable][:, layout.listed(estimate)], level)
    methods = f"Bootstrap errors and percentile intervals; {usable.sum():,} resamples of {sampler}"
    return Bootstrap(
        layout.heading(estimate, methods),
        {**layout.labels(estimate), **numbers},
        level,
        tuple(notes),
        *split_theta(thetas),
        usable,
        n_separated,
        n_failed,
    )


def _check(estimate: Estimate) -> None:
    refuse_wide(estimate, "bootstrap")
    if estimate.status != Status.CONVERGED:
        remedy = "firth=True or a penalty" if estimate.diverging.any() else 'solver="auto"'
        raise ValueError(
            f"The fit's status is {estimate.status.value!r}, so it has no estimate to bootstrap. "
            f"Fit with {remedy}."
        )
    if estimate.objective.penalty.lasso is not None:
        raise ValueError(
            "The bootstrap is not valid for coefficients that a lasso sets to zero. Use l1_ratio=0."
        )


def _numbers(estimate: Estimate, draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    values = layout.estimates(estimate)
    if len(draws) < 2:
        return wald(values, values * np.nan, level)
    draws = np.where(np.isnan(values), np.nan, draws)
    numbers = wald(values, draws.std(axis=0, ddof=1), level)
    numbers["lower"], numbers["upper"] = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], 0)
    if estimate.problem.model.penalty > 0:
        numbers["statistic"] = numbers["p_value"] = values * np.nan
    return numbers


class _Sampler:
    """Draws observations or clusters with replacement, and gives the row weights that result."""

    def __init__(self, estimate: Estimate, cluster: Any) -> None:
        dataset = estimate.problem.dataset
        self.weight = estimate.source.columns(0, len(dataset.y))[1]
        self.clusters = None if cluster is None else cluster_codes(estimate, cluster)
        self.sizes = np.ones(len(dataset.y) if self.clusters is None else self.clusters.max() + 1)
        if self.clusters is None and self.weight is not None:
            self.sizes = rows.copies(dataset, self.weight)
            self.weight = self.weight / np.where(self.sizes > 0, self.sizes, 1)
        self.count = round(self.sizes.sum())
        if self.count < 2:
            raise ValueError("A bootstrap needs at least two rows, or two clusters.")
        self.owners = None
        if self.count <= _MOST_MEAN_COUNT * len(self.sizes) and not (self.sizes % 1).any():
            self.owners = np.repeat(np.arange(len(self.sizes)), self.sizes.astype(int))

    def __str__(self) -> str:
        return f"{self.count:,} {'rows' if self.clusters is None else 'clusters'}"

    def draw(self, generator: np.random.Generator, members: int) -> np.ndarray:
        times = aligned(members * len(self.sizes), np.float64).reshape(members, -1)
        if self.owners is None:
            times[:] = generator.multinomial(self.count, self.sizes / self.sizes.sum(), members)
        else:
            picks = generator.integers(self.count, size=(members, self.count))
            for member, own in enumerate(picks if (self.sizes == 1).all() else self.owners[picks]):
                times[member] = np.bincount(own, minlength=len(self.sizes))
        times = times if self.clusters is None else times[:, self.clusters]
        return times if self.weight is None else times * self.weight


def _replicates(
    estimate: Estimate, information: Information, sampler: _Sampler, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each replicate's theta, whether it converged, and whether its maximum is proved to exist."""
    objective = replace(estimate.objective, rows=estimate.source.whole())
    shared = jax.device_put((objective, Shared(information.root), estimate.run.point))
    n, firth = estimate.source.n_rows, estimate.problem.model.firth
    size = chunk_size(estimate, _MOST_MEMBERS, 3 * n)
    # The proof holds on any subset of the rows, so a few are tried first.
    stride = n // (_PROOF_ROWS_PER_COEFFICIENT * estimate.run.point.theta.size)
    needs_proof = not firth and unpenalised(objective.penalty).any()
    # Only a concave likelihood is sure to be at its maximum wherever its gradient vanishes.
    is_concave = objective.likelihood.is_logistic and not firth
    dtype = np.float32 if information.least_pivot > _SINGLE_PIVOT else np.float64

    def run(indices: np.ndarray) -> tuple[Array, Array, Array]:
        progress.note(f"{indices[0] / count:.0%}")
        generator = np.random.default_rng([seed, indices[0] // size])
        weights = jax.device_put(sampler.draw(generator, size))
        found = _hasty(*shared, weights, dtype) if is_concave else None
        if found is None or not np.asarray(found[2]).all():
            found = _careful(*shared, weights, firth)
        point, theta, converged = found
        # Under Firth's penalty, only a resample that is collinear has no finite value.
        regular = np.isfinite(np.asarray(point.value)) if firth else np.full(size, not needs_proof)
        for step in (stride, 1) if stride > 2 else (1,):
            if needs_proof and not regular.all():
                regular |= np.asarray(_proves(shared[0], point, weights, step))
        return theta, converged, regular

    return in_chunks(run, count, size)


class _Unchecked(QuasiNewton):
    patience = None  # type: ignore[assignment]


@partial(jax.jit, static_argnames="dtype")
def _hasty(objective: Objective, metric: Shared, fit: Point, weights: Array, dtype: Any) -> Any:
    """As `_careful`, by unchecked steps in `dtype`. A float64 pass then judges where they ended."""

    def narrowed(leaf: Array) -> Array:
        return leaf.astype(dtype) if leaf.dtype == np.float64 else leaf

    def evaluate(own: Objective, fit: Point, theta: Array) -> Point:
        """The fit's value stands in, so the compiler leaves out over half of the pass."""
        return own.evaluate(theta)._replace(value=fit.value, residual=fit.residual)

    def run(weight: Array) -> tuple[Point, Array, Array]:
        own = _weighted(objective, weight)
        rough, first, shared = jax.tree.map(narrowed, (own, fit, metric))
        solver, stopping = _Unchecked(shared, _DEPTH), Stopping(_TOL, 30)
        state = refit(solver, partial(evaluate, rough, first), stopping, first.theta)
        point = evaluate(own, fit, state.proposal.target.astype(np.float64))
        step = metric.solve(point.gradient)
        error = stopping_error(jnp.vdot(step, point.gradient), point.residual)
        return point, point.theta - step, error <= _TOL

    return jax.vmap(run, axis_name=AXIS)(weights)


@partial(jax.jit, static_argnames="firth")
def _careful(objective: Objective, metric: Shared, fit: Point, weights: Array, firth: bool) -> Any:
    """Each member's last point, its theta after one more step, and whether it converged."""

    def run(weight: Array) -> tuple[Point, Array, Array]:
        own = _weighted(objective, weight)
        solver, stopping = QuasiNewton(metric, _DEPTH), Stopping(_TOL, 200)
        state = refit(solver, (Jeffreys(own) if firth else own).evaluate, stopping, fit.theta)
        return state.point, state.proposal.target, state.status == Code.CONVERGED

    return jax.vmap(run, axis_name=AXIS)(weights)


@partial(jax.jit, static_argnames="stride")
def _proves(objective: Objective, points: Point, weights: Array, stride: int) -> Array:
    sample = replace(objective, rows=jax.tree.map(lambda column: column[::stride], objective.rows))
    return jax.vmap(lambda point, weight: proves_regular(_weighted(sample, weight), point))(
        points, weights[:, ::stride]
    )


def _weighted(objective: Any, weight: Array) -> Objective:
    return replace(objective, rows=objective.rows._replace(weight=weight))
