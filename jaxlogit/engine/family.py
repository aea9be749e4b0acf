"""A likelihood made ready for one problem: traced, and its properties found by evaluating it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from jaxlogit.core.model import BUILT_IN, Likelihood, RowFunction, Values
from jaxlogit.core.row_derivatives import GRADIENT, HESSIAN, Request, RowTerms
from jaxlogit.core.row_model import RowModel
from jaxlogit.engine.sources.compiled_row import row_terms

_SIZES = np.array([0.1, 0.3, 0.7, 1.1, 2, 3, 5, 8, 13, 20, 30])
_SCORES = np.concatenate([-_SIZES[::-1], [0], _SIZES])
_MOST_REMEMBERED = 256
MOST_ORDERED_CLASSES = 128  # a row's Hessian has the square of this many entries


class Properties(NamedTuple):
    """What the engine needs to know of a row function, beyond its derivatives."""

    is_normalised: bool  # its probabilities sum to one; if not, it is minus a loss
    is_concave: bool  # in the scores and parameters, so any stationary point is a maximum
    is_monotone: bool  # it rises with each margin, so it has no maximum on separated classes
    is_logistic: bool  # it computes the built-in logistic model of its outcome
    is_shift_invariant: bool  # adding a number to all scores changes nothing
    has_probabilities: bool = True  # a loss such as the hinge implies none
    has_cuts: bool = False  # class k lies where the score is between parameters k - 1 and k


_remembered: dict[Hashable, Properties] = {}


@dataclass(frozen=True, eq=False)
class Family:
    """All that the engine knows of a model, much as a `family` is to R's `glm`."""

    likelihood: Likelihood
    model: RowModel
    start: np.ndarray  # (Q,): the parameters' starting values
    properties: Properties

    @classmethod
    def of(
        cls,
        choice: Likelihood | RowFunction | str | None,
        n_classes: int,
        has_trials: bool,
        params: Callable[[Likelihood], Values],
    ) -> "Family":
        """Trace and probe the `likelihood` keyword. `params` gives its starting values."""
        likelihood = Likelihood.of("multinomial" if choice is None else choice)
        if likelihood is BUILT_IN["multinomial"] and n_classes == 2:
            likelihood = BUILT_IN["zero_one"]
        _check_outcome(likelihood, n_classes, has_trials)
        start = params(likelihood)
        model = RowModel.of(likelihood, n_classes, start, shares=has_trials)
        if likelihood in BUILT_IN.values():  # known, so that predicting need not compile the row
            is_logistic = likelihood not in (BUILT_IN["probit"], BUILT_IN["cloglog"])
            has_cuts = likelihood.outcome == "ordered"
            known = Properties(True, True, True, is_logistic, model.n_scores > 1, True, has_cuts)
            return cls(likelihood, model, model.flat_params(start) if start else np.zeros(0), known)
        model, flat = jax.device_get((model, model.flat_params(start)))
        return cls(likelihood, model, flat, probe(model, flat, likelihood.name))

    def with_hyper(self, changes: Values) -> "Family":
        """Return this family with other values of some hyperparameters."""
        model = self.model.with_hyper(changes)
        return replace(self, model=model, properties=probe(model, self.start, self.likelihood.name))

    @property
    def is_classical(self) -> bool:
        """Whether full rank and overlapping classes ensure one maximum (Silvapulle, 1981)."""
        return self.properties.is_concave and self.can_separate

    @property
    def can_separate(self) -> bool:
        """Whether separated classes leave it without a maximum, as they do the logistic model."""
        model, properties = self.model, self.properties
        has_margins = model.is_binary or properties.is_shift_invariant
        return properties.is_monotone and (
            properties.has_cuts or (has_margins and not model.n_params)
        )

    @property
    def is_softmax(self) -> bool:
        """Whether it is the binary or the multinomial logistic model."""
        return self.properties.is_logistic and not self.properties.has_cuts

    def logistic_model(self) -> RowModel:
        """Return the built-in logistic model of the same outcome."""
        model, shares = self.model, self.model.signature.shares
        if self.properties.has_cuts:
            return RowModel.of(BUILT_IN["ordinal"], model.n_classes, {"cuts": self.start})
        name = "zero_one" if model.is_binary else "multinomial"
        return RowModel.of(BUILT_IN[name], model.n_classes, {}, shares=shares)


def probe(model: RowModel, params: np.ndarray, name: str) -> Properties:
    """Return a row function's properties on a grid of scores, or refuse a mistaken one."""
    arrays = (np.asarray(each).tobytes() for each in jax.tree.leaves((model, params)))
    key = model.function.program, model.signature, hash(tuple(arrays))
    if (found := _remembered.get(key)) is None:
        with np.errstate(all="ignore"):
            found = _Probe(model, params).properties(name)
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = found
    return found


def _check_outcome(likelihood: Likelihood, n_classes: int, has_trials: bool) -> None:
    is_binary = likelihood.outcome in ("binary", "plus_minus")
    if is_binary and n_classes > 2:
        raise ValueError(
            f"The likelihood {likelihood.name!r} is for two classes, but the target has "
            f'{n_classes}. A row function for more needs jl.Likelihood(row, outcome="classes") '
            'or "ordered".'
        )
    if likelihood.outcome == "ordered" and n_classes > MOST_ORDERED_CLASSES:
        raise ValueError(
            f"The target has {n_classes:,} classes, and the limit for an ordered one is "
            f"{MOST_ORDERED_CLASSES}. Merge neighbouring classes."
        )
    if has_trials and not is_binary:
        raise ValueError(f"trials needs a binary likelihood, not outcome={likelihood.outcome!r}.")


class _Probe:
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
        self.hessians = np.moveaxis(
            self._terms(HESSIAN, min(model.n_classes, 8)).known_hessian, (1, 2), (-2, -1)
        )

    def _terms(self, request: Request, labels: int) -> RowTerms:
        scores, y = np.tile(self.scores, (2, 1, labels)), np.arange(labels).repeat(len(_SCORES))
        terms = row_terms(self.model, request, scores, self.params, y, np.ones(len(y)))
        return jax.tree.map(lambda x: x.reshape(*x.shape[:-1], labels, -1).copy(), terms)

    def properties(self, name: str) -> Properties:
        if fault := self._fault():
            raise ValueError(f"The likelihood {name!r} {fault}")
        model, is_near = self.model, abs(_SCORES) <= 2
        is_normalised = _sum_to_one(self.values)
        hessians = self.hessians[np.isfinite(self.hessians).all((-2, -1))]
        curvatures = np.linalg.eigvalsh(hessians)
        is_concave = (curvatures[:, 0] >= -1e-8 * abs(curvatures[:, -1]) - 1e-14).all()
        is_invariant = (
            model.n_scores > 1 and not (abs(self.slopes.sum(1)[..., is_near]) > 1e-6).any()
        )
        gains = self._margin_slopes()
        has_cuts = self._has_cuts()
        is_logistic = self._is_logistic(has_cuts)
        return Properties(
            is_normalised,
            is_concave=is_logistic or bool(is_concave),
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


def _sum_to_one(values: np.ndarray) -> bool:
    """Whether exp(values) do, over the labels, wherever they are defined."""
    return not (abs(np.exp(values).sum(1) - 1) > 1e-6).any()
