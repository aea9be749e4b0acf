"""Average marginal effects of the input variables, with delta-method errors."""

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.derivatives import over_rows
from jaxlogit.core.model import Likelihood
from jaxlogit.core.rows import Rows
from jaxlogit.data.labels import as_list
from jaxlogit.engine.estimate import Estimate
from jaxlogit.errors import DataError
from jaxlogit.inference import layout, rows
from jaxlogit.inference.covariance import Errors
from jaxlogit.inference.information import refuse_wide
from jaxlogit.inference.table import Table, critical_value, wald

_STEP = 1e-5  # of the design's central differences, relative to a variable's size
_JUMPS = (ast.Compare, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr, ast.Invert)


class _Sums(NamedTuple):
    """Over the rows, for m effects on C probabilities."""

    effect: np.ndarray  # (m, C)
    jacobian: np.ndarray  # (m, C, K, p), in the source's frame
    moved: np.ndarray  # (m, d): true for the terms that the variable changes


def margins(estimate: Estimate, cov: str | None, level: float, cluster: Any) -> Table:
    """Call under `host_settings`."""
    encoding, weight = estimate.problem.dataset.encoding, estimate.run.point.weight
    critical_value(level)
    refuse_wide(estimate, "margins")
    if not encoding.terms:
        raise ValueError("The model has no variables, so it has no marginal effects.")
    covariance, errors, notes = Errors.of(estimate, cov, cluster)
    is_plain = encoding.recipe is None or encoding.recipe.is_plain
    names, sums = _of_columns(estimate) if is_plain else _of_variables(estimate)
    effects = sums.effect / weight
    jacobians = sums.jacobian.reshape(*effects.shape, -1) / weight
    irregular = estimate.aliased | estimate.diverging.any(axis=0)
    for withheld, cause in [
        (np.isnan(effects).any(axis=1), "a term has no derivative there (use C() for steps)"),
        (sums.moved @ irregular[1:], "a term is aliased or diverges"),
    ]:
        if withheld.any():
            effects[withheld] = jacobians[withheld] = np.nan
            named = layout.listing([names[j] for j in np.flatnonzero(withheld)])
            notes.append(f"The effect of {named} is withheld: {cause}.")
    methods, std_error = "Average marginal effects", effects * np.nan
    if covariance is not None:
        methods += f"; delta method on {errors}"
        std_error = np.sqrt(abs((jacobians @ covariance * jacobians).sum(axis=-1)))
    labels: dict[str, Any] = {"term": tuple(names) * effects.shape[1]}
    if not estimate.problem.likelihood.is_binary:
        labels = {"class": tuple(k for k in as_list(encoding.classes) for _ in names)} | labels
    notes.append(
        "Each effect is the mean change in probability: per unit of a number, from false to true, "
        "or from a category's first level."
    )
    numbers = wald(effects.T.ravel(), std_error.T.ravel(), level)
    return Table(layout.heading(estimate, methods), labels | numbers, level, tuple(notes))


def _of_columns(estimate: Estimate) -> tuple[list[str], _Sums]:
    """Where each variable is one column, all derivatives come from the same two sums."""
    dataset, theta = estimate.problem.dataset, estimate.run.point.theta
    terms, booleans = list(dataset.encoding.terms), _booleans(estimate)
    slopes, bends = estimate.source.sum(_response_sums, estimate.problem.likelihood, theta)
    units = np.eye(len(terms))
    moves = _in_frame(estimate, units)
    rates = moves @ theta.T
    jacobian = np.einsum("cklp,jl->jckp", bends, rates) + np.einsum("ck,jp->jckp", slopes, moves)
    sums = _Sums(rates @ slopes.T, jacobian, units > 0)
    if flips := [j for j, name in enumerate(terms) if name in booleans]:

        def part(batch: Rows, span: slice) -> _Sums:
            return _summed(estimate, batch, _jump, units[None, flips], dataset.X[span][:, flips])

        found = rows.total(estimate.source, part, len(flips) * len(theta) ** 2)
        sums.effect[flips], sums.jacobian[flips] = found[:2]
    return terms, sums


def _response_sums(block: Rows, likelihood: Likelihood, theta: Array) -> tuple[Array, Array]:
    """The probabilities' summed slopes in the scores (C, K), and their Jacobian (C, K, K, p)."""
    slopes, bends = block.per_row(_response, likelihood, block.scores(theta), block.weight)
    pulled = block.pull(bends.reshape(-1, len(block.y)))
    return slopes.sum(axis=-1), pulled.reshape(*bends.shape[:-1], -1)


def _response(likelihood: Likelihood, scores: Array, weight: Array) -> tuple[Array, Array]:
    slopes = jax.jacfwd(partial(_proba, likelihood))
    found = over_rows(lambda z, _: (slopes(z), jax.jacfwd(slopes)(z)), scores, weight, weight)
    return jax.lax.optimization_barrier(found)


def _of_variables(estimate: Estimate) -> tuple[list[str], _Sums]:
    """Through interactions and transforms: the design is built again for changed variables."""
    dataset, n_scores = estimate.problem.dataset, estimate.problem.shape[0]
    variables, stepped = dataset.encoding.variables, set(_stepped(dataset.encoding.recipe))
    ends = variables | dict.fromkeys(_booleans(estimate), (0.0, 1.0))
    weight = estimate.source.columns(0, len(dataset.y))[1]
    spreads = {
        name: np.nan if name in stepped else _spread(dataset.table[name].to_numpy(float), weight)
        for name, levels in ends.items()
        if levels is None
    }

    def each(batch: Rows, table: Any) -> Iterator[_Sums]:
        for name, levels in ends.items():
            if levels is None:
                yield _summed(estimate, batch, _slope, _rates(estimate, table, name, spreads[name]))
            else:
                yield from _contrasts(estimate, batch, table, name, levels)

    def part(batch: Rows, span: slice) -> _Sums:
        return _Sums(*map(np.concatenate, zip(*each(batch, dataset.table.iloc[span]), strict=True)))

    names = [
        label
        for name, levels in variables.items()
        for label in ([name] if levels is None else [f"{name}={level}" for level in levels[1:]])
    ]
    return names, rows.total(estimate.source, part, n_scores**2 * len(names))


def _rates(estimate: Estimate, table: Any, name: str, spread: float) -> np.ndarray:
    """(n, 1, d): the design's derivative in one variable; NaN throughout if `spread` is."""
    x = table[name].to_numpy(float)
    step = _STEP * np.where(x == 0, spread, np.clip(abs(x), 1e-6 * spread, spread))
    step = np.nan_to_num(np.maximum(step, 4 * np.spacing(abs(x))))
    high, low = x + step, x - step
    with np.errstate(all="ignore"):
        change = _changed(estimate, table, name, high) - _changed(estimate, table, name, low)
        return (change / (high - low)[:, None])[:, None]


def _contrasts(
    estimate: Estimate, batch: Rows, table: Any, name: str, levels: tuple[Any, ...]
) -> Iterator[_Sums]:
    """From the first level to each of the others."""
    recipe = estimate.problem.dataset.encoding.recipe
    first = _changed(estimate, table, name, levels[0])
    batch = batch._replace(X=estimate.source.frame.apply(first))
    uses = [
        {v for factor, _ in block for v in recipe.factors[factor].variables}
        for block in recipe.blocks
    ]
    if all(used == {name} for used in uses if name in used):  # so a level shifts all rows alike
        at_levels = _changed(estimate, table.iloc[[0] * len(levels)], name, list(levels))
        yield _summed(estimate, batch, _jump, at_levels[None, 1:] - first[0])
    else:
        for design in (_changed(estimate, table, name, level) for level in levels[1:]):
            yield _summed(estimate, batch, _jump, (design - first)[:, None])


def _summed(
    estimate: Estimate, batch: Rows, effect: Callable, changes: np.ndarray, made: Any = 0
) -> _Sums:
    """The effects of m changes of the design: (n, m, d), or (1, m, d) if alike in every row.

    `made`, (n, m), is 1 where a row already has that change.
    """
    theta, n, m = estimate.run.point.theta, len(batch.y), changes.shape[1]
    moves = _in_frame(estimate, changes)
    scores, weight = batch.scores(theta).T[:, None], batch.weight[:, None, None]
    columns = [
        np.broadcast_to(column, (n, m, column.shape[2])).reshape(n * m, -1)
        for column in (scores, np.tensordot(moves, theta.T, 1), np.atleast_3d(made), weight)
    ]
    found = rows.each_row(effect, estimate.problem.likelihood, *columns)
    effects, by_scores, by_moves = (each.reshape(n, m, -1) for each in found)
    by_moves = by_moves if len(moves) == n else by_moves.sum(axis=0, keepdims=True)
    jacobian = np.tensordot(by_scores, rows.design(batch), (0, 0))
    jacobian += by_moves.transpose(1, 2, 0) @ moves.transpose(1, 0, 2)
    jacobian = jacobian.reshape(m, -1, *theta.shape)
    return _Sums(effects.sum(axis=0), jacobian, (abs(changes) > 0).max(axis=0))


def _with_jacobians(effect: Callable) -> Callable:
    """A row's weighted effect, and its derivatives in the row's scores and in their move."""

    def row(likelihood: Likelihood, scores: Array, move: Array, made: Array, weight: Array) -> Any:
        def weighted(scores: Array, move: Array) -> Array:
            return weight[0] * effect(partial(_proba, likelihood), scores, move, made)

        return weighted(scores, move), *jax.jacfwd(weighted, (0, 1))(scores, move)

    return row


@_with_jacobians
def _slope(proba: Callable, scores: Array, move: Array, made: Array) -> Array:
    return jax.jvp(proba, (scores,), (move,))[1]


@_with_jacobians
def _jump(proba: Callable, scores: Array, move: Array, made: Array) -> Array:
    return proba(scores + (1 - made) * move) - proba(scores - made * move)


def _proba(likelihood: Likelihood, scores: Array) -> Array:
    return jnp.exp(likelihood.log_probabilities(scores))[1 if likelihood.is_binary else 0 :]


def _booleans(estimate: Estimate) -> set[str]:
    """The variables that the design takes as numbers, but that are true or false."""
    dataset = estimate.problem.dataset
    numbers = (name for name, levels in dataset.encoding.variables.items() if levels is None)
    return {
        n for n in dataset.booleans.intersection(numbers) if dataset.table[n].isin([0, 1]).all()
    }


def _changed(estimate: Estimate, table: Any, name: str, values: Any) -> np.ndarray:
    """The design, with other values in one column."""
    encoding, copy = estimate.problem.dataset.encoding, table.copy(deep=False)
    copy[name] = values
    try:
        return encoding.design(copy, offset=np.zeros(len(copy)) if encoding.has_offset else None).X
    except DataError:  # a transform is undefined there
        return np.full((len(copy), len(encoding.terms)), np.nan)


def _in_frame(estimate: Estimate, changes: np.ndarray) -> np.ndarray:
    """Changes of design rows (..., d), in the source's frame and with the intercept's column."""
    basis = estimate.source.frame.basis
    changes = changes if basis is None else np.tensordot(changes, basis, 1)
    return np.insert(changes, 0, 0.0, axis=-1)


def _spread(x: np.ndarray, weight: np.ndarray | None) -> float:
    """A typical distance from the middle, which no outlier can inflate."""
    distances = abs(x - np.median(x))[slice(None) if weight is None else weight > 0]
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _stepped(recipe: Any) -> Iterator[str]:
    """The variables that a term cuts into steps, whose derivative says nothing of their effect."""
    for factor in recipe.factors.values():
        nodes = list(ast.walk(factor.tree)) if factor.computed else []
        calls = (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call))
        rounds = any(call.endswith(("floor", "ceil", "sign")) for call in calls)
        if rounds or factor.name in recipe.levels or any(isinstance(n, _JUMPS) for n in nodes):
            yield from factor.variables
