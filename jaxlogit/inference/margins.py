"""Average marginal effects of the input variables, with delta-method errors."""

import ast
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.model import Likelihood
from jaxlogit.core.rows import Rows
from jaxlogit.data.labels import as_list
from jaxlogit.engine.estimate import Estimate
from jaxlogit.errors import DataError
from jaxlogit.inference import layout, rows
from jaxlogit.inference.covariance import Errors
from jaxlogit.inference.information import Withheld, confirmed, refuse_wide, require_maximum
from jaxlogit.inference.table import Table, critical_value, wald

_STEP = 1e-5  # of the design's central differences, relative to a variable's size
_JUMPS = (ast.Compare, ast.FloorDiv, ast.Mod, ast.BitAnd, ast.BitOr, ast.Invert)


class _Sums(NamedTuple):
    """Of one effect, or stacked, on C probabilities."""

    effect: np.ndarray  # (C,)
    jacobian: np.ndarray  # (C, K, p), in the source's frame
    moved: np.ndarray  # (p,): positive for the columns that the variable changes


def margins(estimate: Estimate, cov: str | None, level: float, cluster: Any) -> Table:
    """Call under `host_settings`."""
    errors, encoding = Errors.of(estimate, cov, cluster), estimate.problem.dataset.encoding
    critical_value(level)
    refuse_wide(estimate, "margins")
    if not encoding.terms:
        raise ValueError("The model has no variables, so it has no marginal effects.")
    notes, methods, size = [], "Average marginal effects", estimate.run.point.theta.size
    try:
        require_maximum(estimate)
        covariance = errors.covariance(estimate)
        methods += f"; delta method on {errors}"
        notes += errors.notes
    except Withheld as reason:
        confirmed(estimate)
        covariance = np.full((size, size), np.nan)
        notes.append(f"Errors, tests and intervals are withheld: {reason}.")
    is_plain = encoding.recipe is None or encoding.recipe.is_plain
    names, sums = _of_columns(estimate) if is_plain else _of_variables(estimate)
    effects = sums.effect / estimate.run.point.weight
    jacobians = sums.jacobian.reshape(*effects.shape, size) / estimate.run.point.weight
    irregular = estimate.aliased | estimate.diverging.any(axis=0)
    for withheld, cause in [
        (np.isnan(effects).any(axis=1), "a term has no derivative there (use C() for steps)"),
        (sums.moved @ irregular > 0, "a term is aliased or diverges"),
    ]:
        if withheld.any():
            effects[withheld] = jacobians[withheld] = np.nan
            named = layout.listing([names[j] for j in np.flatnonzero(withheld)])
            notes.append(f"The effect of {named} is withheld: {cause}.")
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
    """Where each variable is one column, all effects come from the same two sums."""
    theta, frame = estimate.run.point.theta, estimate.source.frame

    def part(batch: Rows) -> tuple[np.ndarray, np.ndarray]:
        _, slopes, bends = _response(estimate, batch.scores(theta), batch.weight)
        return slopes.sum(axis=0), np.tensordot(bends, rows.design(batch), (0, 0))

    slopes, bends = estimate.source.total(part, len(theta) ** 3)
    moves = frame.to_data(np.eye(theta.shape[1])).T[1:]  # of a row in the frame, per variable
    rates = moves @ theta.T
    jacobian = np.einsum("cklp,jl->jckp", bends, rates) + np.einsum("ck,jp->jckp", slopes, moves)
    sums = _Sums(rates @ slopes.T, jacobian, np.eye(theta.shape[1])[1:])
    terms, booleans = list(estimate.problem.dataset.encoding.terms), _booleans(estimate)
    if places := [j for j, name in enumerate(terms) if name in booleans]:
        sums.effect[places], sums.jacobian[places] = _of_flips(estimate, places, moves)
    return terms, sums


def _of_flips(estimate: Estimate, places: list[int], moves: np.ndarray) -> list[np.ndarray]:
    """From false to true in these columns. Each row is at one end, and is flipped to the other."""
    theta, moves = estimate.run.point.theta, moves[places]

    def part(batch: Rows, span: slice) -> list[np.ndarray]:
        signs = 1.0 - 2.0 * estimate.problem.dataset.X[span][:, places]
        scores = batch.scores(theta).T[:, None]
        flipped = scores + signs[..., None] * (moves @ theta.T)
        (proba, slopes), (other, its_slopes) = (
            rows.each_row(_at_several, estimate.problem.likelihood, each)
            for each in (scores, flipped)
        )
        signs = signs * batch.weight[:, None]
        change = (its_slopes - slopes) * signs[..., None, None]
        jacobian = np.tensordot(change, rows.design(batch), (0, 0))
        jacobian += np.tensordot(batch.weight, its_slopes, 1)[..., None] * moves[:, None, None]
        return [np.einsum("nm,nmc->mc", signs, other - proba), jacobian]

    return rows.total(estimate.source, part, len(places) * len(theta) ** 2)


def _booleans(estimate: Estimate) -> set[str]:
    """The variables that the design takes as numbers, but that are true or false."""
    dataset = estimate.problem.dataset
    numbers = (name for name, levels in dataset.encoding.variables.items() if levels is None)
    return {
        n for n in dataset.booleans.intersection(numbers) if dataset.table[n].isin([0, 1]).all()
    }


def _of_variables(estimate: Estimate) -> tuple[list[str], _Sums]:
    """Through interactions and transforms: the design is built again for changed variables."""
    dataset, theta = estimate.problem.dataset, estimate.run.point.theta
    encoding = dataset.encoding
    variables, stepped = encoding.variables, set(_stepped(encoding.recipe))
    ends = variables | dict.fromkeys(_booleans(estimate), (0.0, 1.0))
    weight = estimate.source.columns(0, len(dataset.y))[1]
    spreads = {
        name: _spread(dataset.table[name].to_numpy(float), weight)
        for name, levels in ends.items()
        if levels is None
    }

    def part(batch: Rows, span: slice) -> _Sums:
        table, X = dataset.table.iloc[span], rows.design(batch)
        _, slopes, bends = _response(estimate, batch.scores(theta), batch.weight)

        def derivative(name: str) -> _Sums:
            x, spread = table[name].to_numpy(float), spreads[name]
            step = _STEP * np.where(x == 0, spread, np.clip(abs(x), 1e-6 * spread, spread))
            step = np.maximum(step, 4 * np.spacing(abs(x))) * (np.nan if name in stepped else 1)
            high, low = x + np.nan_to_num(step), x - np.nan_to_num(step)
            with np.errstate(all="ignore"):
                rate = _changed(estimate, table, name, high) - _changed(estimate, table, name, low)
                rate = rate / (high - low)[:, None]
            moves = _in_frame(estimate, rate)
            rates = moves @ theta.T
            jacobian = np.tensordot(np.einsum("nckl,nl->nck", bends, rates), X, (0, 0))
            jacobian += np.tensordot(slopes, moves, (0, 0))
            return _Sums(np.einsum("nck,nk->c", slopes, rates), jacobian, _moved(rate))

        each = [
            sums
            for name, levels in ends.items()
            for sums in (
                [derivative(name)]
                if levels is None
                else _contrasts(estimate, batch, table, name, levels)
            )
        ]
        return _Sums(*map(np.stack, zip(*each, strict=True)))

    names = [
        label
        for name, levels in variables.items()
        for label in ([name] if levels is None else [f"{name}={level}" for level in levels[1:]])
    ]
    return names, rows.total(estimate.source, part, len(theta) ** 2 * max(len(theta), len(names)))


def _contrasts(
    estimate: Estimate, batch: Rows, table: Any, name: str, levels: tuple[Any, ...]
) -> list[_Sums]:
    """From the first level to each of the others."""
    theta, recipe = estimate.run.point.theta, estimate.problem.dataset.encoding.recipe

    def at(design: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The summed probabilities and their Jacobians, with each shift added to every row."""
        moved, moves = (
            batch._replace(X=estimate.source.frame.apply(design)),
            _in_frame(estimate, shifts),
        )
        scores = moved.scores(theta).T[:, None] + moves @ theta.T
        proba, slopes = rows.each_row(_at_several, estimate.problem.likelihood, scores)
        slopes = slopes * batch.weight[:, None, None, None]
        jacobian = np.tensordot(slopes, rows.design(moved), (0, 0))
        jacobian += slopes.sum(axis=0)[..., None] * moves[:, None, None]
        return np.tensordot(batch.weight, proba, 1), jacobian

    first = _changed(estimate, table, name, levels[0])
    still = np.zeros((1, first.shape[1]))
    (base,), (base_jacobian,) = at(first, still)
    uses = [
        {v for factor, _ in block for v in recipe.factors[factor].variables}
        for block in recipe.blocks
    ]
    if all(used == {name} for used in uses if name in used):  # so a level shifts all rows alike
        shifts = (
            _changed(estimate, table.iloc[[0] * len(levels)], name, list(levels))[1:] - first[0]
        )
        found = zip(*at(first, shifts), map(_moved, shifts[:, None]), strict=True)
        return [
            _Sums(proba - base, jacobian - base_jacobian, moved) for proba, jacobian, moved in found
        ]
    sums = []
    for design in (_changed(estimate, table, name, level) for level in levels[1:]):
        (proba,), (jacobian,) = at(design, still)
        sums.append(_Sums(proba - base, jacobian - base_jacobian, _moved(design - first)))
    return sums


def _changed(estimate: Estimate, table: Any, name: str, values: Any) -> np.ndarray:
    """The design, with other values in one column."""
    encoding, copy = estimate.problem.dataset.encoding, table.copy(deep=False)
    copy[name] = values
    try:
        return encoding.design(copy, offset=np.zeros(len(copy)) if encoding.has_offset else None).X
    except DataError:  # a transform is undefined there
        return np.full((len(copy), len(encoding.terms)), np.nan)


def _in_frame(estimate: Estimate, changes: np.ndarray) -> np.ndarray:
    """Changes of design rows, in the source's frame and with the intercept's column."""
    frame = estimate.source.frame
    return np.pad(frame._replace(centre=0 * frame.centre).apply(changes), ((0, 0), (1, 0)))


def _moved(change: np.ndarray) -> np.ndarray:
    return np.append(0, (abs(change) > 0).sum(axis=0))


def _spread(x: np.ndarray, weight: np.ndarray | None) -> float:
    """A typical distance from the middle, which no outlier can inflate."""
    distances = abs(x - np.median(x))[slice(None) if weight is None else weight > 0]
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _stepped(recipe: Any) -> Iterator[str]:
    """The variables that a term cuts into steps, whose derivative says nothing of their effect."""
    for factor in recipe.factors.values():
        nodes = ast.walk(factor.tree) if factor.computed else ()
        if factor.name in recipe.levels or any(
            isinstance(node, _JUMPS)
            or (
                isinstance(node, ast.Call)
                and ast.unparse(node.func).endswith(("floor", "ceil", "sign"))
            )
            for node in nodes
        ):
            yield from factor.variables


def _response(estimate: Estimate, scores: np.ndarray, weight: np.ndarray) -> list[np.ndarray]:
    """Weighted probabilities (n, C), and their first and second derivatives in the K scores."""
    found = rows.each_row(_derivatives, estimate.problem.likelihood, scores.T)
    return [(each.T * weight).T for each in found]


def _proba(likelihood: Likelihood, scores: jax.Array) -> jax.Array:
    return jnp.exp(likelihood.log_probabilities(scores))[1 if likelihood.is_binary else 0 :]


def _derivatives(likelihood: Likelihood, scores: jax.Array) -> tuple[jax.Array, ...]:
    proba = partial(_proba, likelihood)
    return proba(scores), jax.jacfwd(proba)(scores), jax.hessian(proba)(scores)


def _at_several(likelihood: Likelihood, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For one row's (m, K) scores: probabilities (m, C) and their slopes (m, C, K)."""
    proba = partial(_proba, likelihood)
    return jax.vmap(proba)(scores), jax.vmap(jax.jacfwd(proba))(scores)
