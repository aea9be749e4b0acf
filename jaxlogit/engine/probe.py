"""A likelihood's properties, found by evaluating it on a grid of scores."""

from collections.abc import Hashable
from functools import cached_property
from itertools import product
from typing import NamedTuple

import jax
import numpy as np

from jaxlogit.core.row_derivatives import GRADIENT, HESSIAN, Request, RowTerms
from jaxlogit.core.row_model import PADDING, SMALL_GROUP, GroupModel, RowModel
from jaxlogit.engine.sources.compiled_group import GroupTerms, group_terms
from jaxlogit.engine.sources.compiled_row import row_terms

_SIZES = np.array([0.1, 0.3, 0.7, 1.1, 2, 3, 5, 8, 13, 20, 30])
_SCORES = np.concatenate([-_SIZES[::-1], [0], _SIZES])
_MOST_REMEMBERED = 256


class Properties(NamedTuple):
    """What the engine needs to know of a row function, beyond its derivatives."""

    is_normalised: bool  # its probabilities sum to one; if not, it is minus a loss
    is_concave: bool  # in the scores and parameters, so any stationary point is a maximum
    is_monotone: bool  # it rises with each margin, so it has no maximum on separated classes
    is_logistic: bool  # it computes the built-in logistic model of its outcome
    is_shift_invariant: bool  # adding a number to all scores changes nothing
    has_probabilities: bool = True  # a loss such as the hinge implies none
    has_cuts: bool = False  # class k lies where the score is between parameters k - 1 and k
    is_conditional: bool = False  # adding a number to all of a group's scores changes nothing
    needs_one_positive: bool = False  # and that holds only for a group that has just one


_remembered: dict[Hashable, Properties] = {}


def probe(model: RowModel, params: np.ndarray, name: str) -> Properties:
    """Return a row function's properties on a grid of scores, or refuse a mistaken one."""
    arrays = (np.asarray(each).tobytes() for each in jax.tree.leaves((model, params)))
    key = model.function.program, model.signature, hash(tuple(arrays))
    if (found := _remembered.get(key)) is None:
        with np.errstate(all="ignore"):
            kind = (
                _GroupProbe(model, params)
                if isinstance(model, GroupModel)
                else _ScoreGrid(model, params)
            )
            found = kind.properties(name)
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = found
    return found


def is_softmax(model: RowModel) -> bool:
    """Whether a row function of several scores is the multinomial logistic one, to rounding."""
    with np.errstate(all="ignore"):
        found = _ScoreGrid(model, np.zeros(0))
        return bool(
            (abs(found.values - found.scores + np.logaddexp.reduce(found.scores)) < 1e-12).all()
        )


class _ScoreGrid:
    """The row function at each label, on a grid of scores, at two values of its parameters."""

    def __init__(self, model: RowModel, params: np.ndarray) -> None:
        K, self.model = model.n_scores, model
        directions = np.random.default_rng(0).uniform(-1, 1, (K, len(_SCORES)))
        self.scores = _SCORES[None] if K == 1 else directions * _SCORES
        self.params = np.stack([params, params + 0.1 * np.cos(np.arange(len(params)))])
        terms = self._terms(GRADIENT, model.n_classes)
        self.values = -terms.known_loss  # (2, labels, points)
        self.slopes = -terms.gradient[:, :K]  # (2, K, labels, points)
        self.param_slopes = -terms.gradient[0, K:]  # (Q, labels, points)

    @cached_property
    def hessians(self) -> np.ndarray:
        terms = self._terms(HESSIAN, min(self.model.n_classes, 8))
        return np.moveaxis(terms.known_hessian, (1, 2), (-2, -1))

    def _terms(self, request: Request, labels: int) -> RowTerms:
        scores, y = np.tile(self.scores, (2, 1, labels)), np.arange(labels).repeat(len(_SCORES))
        terms = row_terms(self.model, request, scores, self.params, y, np.ones(len(y)))
        return jax.tree.map(lambda x: x.reshape(*x.shape[:-1], labels, -1).copy(), terms)

    def properties(self, name: str) -> Properties:
        if fault := self._fault():
            raise ValueError(f"The likelihood {name!r} {fault}")
        model, is_near = self.model, abs(_SCORES) <= 2
        is_normalised = _sum_to_one(self.values)
        is_invariant = (
            model.n_scores > 1 and not (abs(self.slopes.sum(1)[..., is_near]) > 1e-6).any()
        )
        gains = self._margin_slopes()
        has_cuts = self._has_cuts()
        is_logistic = self._is_logistic(has_cuts)
        return Properties(
            is_normalised,
            is_concave=is_logistic or _is_convex(self.hessians),
            is_monotone=bool((gains[..., is_near] > 0).all() and not (gains < -1e-13).any()),
            is_logistic=is_logistic,
            is_shift_invariant=is_invariant,
            has_probabilities=is_normalised or self._implies_probabilities(),
            has_cuts=has_cuts,
        )

    def _has_cuts(self) -> bool:
        """Whether each label gains from widening the score's margins to its two cuts, alone."""
        model, is_near = self.model, abs(_SCORES) <= 2
        if model.signature.outcome != "ordered" or model.n_params != model.n_classes - 1:
            return False
        slopes, shape = self.param_slopes[..., is_near], (model.n_params, model.n_classes)
        sides = np.eye(*shape) - np.eye(*shape, 1)
        moves_together = np.allclose(slopes.sum(0), -self.slopes[0, 0][:, is_near], 1e-6, 1e-6)
        return moves_together and bool((np.sign(slopes) == sides[..., None]).all())

    def _is_logistic(self, has_cuts: bool) -> bool:
        model = self.model
        if has_cuts:
            edges = np.pad(self.params[0], 1, constant_values=(-np.inf, np.inf))[:, None]
            proba = np.diff(1 / (1 + np.exp(_SCORES - edges)), axis=0)
            return np.allclose(np.exp(self.values[0]), proba, 0, 1e-9)
        scores = self.scores if model.n_scores > 1 else self.scores * [[0], [1]]
        if len(scores) != model.n_classes or model.n_params:
            return False
        gaps = abs(self.values - scores + np.logaddexp.reduce(scores))[..., abs(_SCORES) <= 20]
        return bool((gaps < 1e-7).all())

    def _margin_slopes(self) -> np.ndarray:
        """Return the slopes against each rival class, or for the first label and the last."""
        if self.model.n_scores == 1:
            return self.slopes[:, 0, [0, -1]] * [[-1], [1]]
        return -self.slopes[:, ~np.eye(self.model.n_scores, dtype=bool)]

    def _implies_probabilities(self) -> bool:
        """Whether the probability that makes a score optimal changes with the score."""
        centre = abs(_SCORES) <= 0.3
        if self.model.is_binary:
            negative, positive = self.slopes[0, 0][:, centre]
            return bool((np.diff(negative / (negative - positive)) > 1e-9).all())
        return self.model.n_inputs + 1 >= self.model.n_classes and self.hessians[0][:, centre].any()

    def _fault(self) -> str | None:
        """Return what is wrong with the row function, with the likely cause."""
        model, middle, outcome = self.model, len(_SIZES), self.model.signature.outcome
        labels = (
            "-1 and +1"
            if outcome == "plus_minus"
            else "0 and 1"
            if model.is_binary
            else "0 to K - 1"
        )
        hint = f"It is given labels {labels}."
        if outcome == "binary":
            hint += ' For -1 and +1, pass jl.Likelihood(row, outcome="plus_minus").'
        if not np.isfinite(self.values[0, :, middle] + self.slopes[0, :, :, middle]).all():
            start = " Check the starting values of params." * bool(model.n_params)
            return (
                f"or its derivative is not finite at a score of 0, where fits start. {hint}{start}"
            )
        slopes = np.nan_to_num(self.slopes)
        if not slopes.any((0, 1, 3)).all():
            return f"does not depend on the score for one of the labels. {hint}"
        if (slopes == slopes[:, :, :1]).all():
            return f"has the same slope in the score for every label. {hint}"
        centre = slopes[..., abs(_SCORES) <= 0.3].sum(-1)
        if model.n_scores > 1:
            is_reversed = (np.einsum("ikk->i", centre) < centre.sum((1, 2)) / model.n_scores).all()
        else:  # an ordered model may run either way
            is_reversed = model.is_binary and (centre[:, 0, 1] < centre[:, 0, 0]).all()
        if _sum_to_one(-self.values) or (is_reversed and not np.nanmin(self.values) < 0):
            return "looks like a loss. It is maximised, so return minus the loss."
        if is_reversed:
            return (
                "favours the wrong label as the score rises. Check its sign: it is maximised, and "
                "a high score must mean the positive class."
            )
        return None


class _GroupProbe:
    """A group function on three rows, at each pattern of labels and on a grid of scores."""

    def __init__(self, model: GroupModel, params: np.ndarray) -> None:
        self.model, self.params = model, params
        self.scores = np.random.default_rng(0).uniform(-1, 1, (3, len(_SCORES))) * _SCORES
        self.labels = np.array(list(product([0, 1], repeat=3))).T  # (3, patterns)
        self.is_single = self.labels.sum(0) == 1
        terms = self._terms()
        self.values, self.slopes = -terms.loss, -terms.gradient[:3]  # (..., patterns, points)

    def _terms(self, padding: float = 0, along: int = 0) -> GroupTerms:
        shape = self.labels.shape[1], len(_SCORES)
        inputs = np.full((SMALL_GROUP + len(self.params), *shape), float(padding))
        labels, tangents = np.full((SMALL_GROUP, *shape), PADDING), np.zeros_like(inputs)
        inputs[:3], inputs[SMALL_GROUP:] = self.scores[:, None], self.params[:, None, None]
        labels[:3], tangents[along] = self.labels[..., None], 1
        terms = group_terms(
            self.model, *(x.reshape(len(x), -1) for x in (inputs, labels, tangents))
        )
        return GroupTerms(*(x.reshape(*x.shape[:-1], *shape) for x in terms))

    def properties(self, name: str) -> Properties:
        if fault := self._fault():
            raise ValueError(f"The likelihood {name!r} {fault}")
        values, positives, is_near = self.values, self.labels.sum(0), abs(_SCORES) <= 2
        ignores_shift = (abs(self.slopes.sum(0)[:, is_near]) < 1e-6).all(1)
        is_conditional = bool(ignores_shift[self.is_single].all())
        needs_one_positive = is_conditional and not ignores_shift[positives == 2].all()
        # The outcomes may be one row, one row or none, or any rows.
        outcomes = self.is_single, positives <= 1, positives >= 0
        is_normalised = any(_sum_to_one(values[None, each]) for each in outcomes)
        is_mixed = self.is_single | ((positives == 2) & (not needs_one_positive))
        gains = ((2 * self.labels[..., None] - 1) * self.slopes)[:, is_mixed]
        inputs = [0, 1, 2, *range(SMALL_GROUP, SMALL_GROUP + len(self.params))]
        hessians = np.stack([self._terms(along=j).product[inputs] for j in inputs])
        softmax = self.labels.T @ self.scores - np.logaddexp.reduce(self.scores)
        is_logistic = not len(self.params) and bool(
            (abs(values - softmax)[self.is_single] < 1e-7).all()
        )
        return Properties(
            is_normalised,
            is_concave=_is_convex(np.moveaxis(hessians[:, :, is_mixed], (0, 1), (-2, -1))),
            is_monotone=bool((gains[..., is_near] > 0).all() and not (gains < -1e-13).any()),
            is_logistic=is_logistic,
            is_shift_invariant=False,
            has_probabilities=is_normalised,
            is_conditional=is_conditional,
            needs_one_positive=needs_one_positive,
        )

    def _fault(self) -> str | None:
        middle = len(_SIZES)
        values, slopes = self.values[self.is_single], self.slopes[:, self.is_single, middle]
        if not np.isfinite(values[:, middle] + slopes).all():
            return (
                "or its derivative is not finite at scores of 0, where fits start. It is given "
                "labels 0 and 1, and a mask that is false for padding."
            )
        if not np.allclose(-self._terms(padding=1).loss[self.is_single], values, equal_nan=True):
            return "depends on the rows that pad a group. Leave out those where its mask is false."
        if not ((self.labels[:, self.is_single] * slopes).sum(0) > 0).all():
            return (
                "does not rise with the positive row's score. It is maximised, so return minus a "
                "loss."
            )
        return None


def _is_convex(hessians: np.ndarray) -> bool:
    """Whether a loss with these Hessians, (..., S, S), is, wherever they are defined."""
    curvatures = np.linalg.eigvalsh(hessians[np.isfinite(hessians).all((-2, -1))])
    return bool((curvatures[:, 0] >= -1e-8 * abs(curvatures[:, -1]) - 1e-14).all())


def _sum_to_one(values: np.ndarray) -> bool:
    """Whether exp(values) do, over the labels, wherever they are defined."""
    return not (abs(np.exp(values).sum(1) - 1) > 1e-6).any()
