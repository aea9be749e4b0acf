"""A likelihood made ready for one problem: traced, and its properties found by evaluating it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxlogit.core.model import BUILT_IN, CHOICE, Likelihood, RowFunction, Values
from jaxlogit.core.row_model import RowModel
from jaxlogit.engine.probe import Properties, is_softmax, probe

MOST_ORDERED_CLASSES = 128  # a row's Hessian has the square of this many entries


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
        traced = CHOICE if likelihood is BUILT_IN["conditional"] else likelihood  # see `for_groups`
        model = RowModel.of(traced, n_classes, start, shares=has_trials)
        if likelihood in BUILT_IN.values():  # known, so that predicting need not compile the row
            is_logistic = likelihood not in (BUILT_IN["probit"], BUILT_IN["cloglog"])
            kind = likelihood.outcome == "ordered", model.is_grouped
            known = Properties(True, True, True, is_logistic, model.n_scores > 1, True, *kind)
            return cls(likelihood, model, model.flat_params(start) if start else np.zeros(0), known)
        model, flat = jax.device_get((model, model.flat_params(start)))
        if model.n_scores > 2 and not (model.n_params or model.hyper):
            softmax = replace(model, signature=replace(model.signature, is_softmax=True))
            model = softmax if is_softmax(softmax) else model
        return cls(likelihood, model, flat, probe(model, flat, likelihood.name))

    def with_hyper(self, changes: Values) -> "Family":
        """Return this family with other values of some hyperparameters."""
        model = self.model.with_hyper(changes)
        return replace(self, model=model, properties=probe(model, self.start, self.likelihood.name))

    def for_groups(self, sizes: tuple[int, ...], most_positives: int) -> "Family":
        """Return this family traced for groups of these padded sizes."""
        model = self.model
        if self.likelihood is BUILT_IN["conditional"]:
            likelihood = CHOICE if most_positives == 1 else self.likelihood
            return replace(self, model=RowModel.of(likelihood, 2, {}, group_sizes=sizes))
        if {*sizes} <= {*model.signature.group_sizes}:
            return self
        traced = RowModel.of(self.likelihood, 2, model.named_params(self.start), group_sizes=sizes)
        if traced.function.program != model.function.program:
            raise ValueError(
                f"The likelihood {self.likelihood.name!r} has changed since the fit, and groups of "
                "a new size need it as it was. Restore the globals that it reads."
            )
        return replace(self, model=replace(jax.device_get(traced), hyper=model.hyper))

    @property
    def is_classical(self) -> bool:
        """Whether full rank and overlapping classes ensure one maximum (Silvapulle, 1981)."""
        return self.properties.is_concave and self.can_separate

    @property
    def can_separate(self) -> bool:
        """Whether separated classes leave it without a maximum, as they do the logistic model."""
        model, properties = self.model, self.properties
        has_margins = model.is_binary or properties.is_shift_invariant or properties.is_conditional
        return properties.is_monotone and (
            properties.has_cuts or (has_margins and not model.n_params)
        )

    @property
    def takes_firth(self) -> bool:
        """Whether it is the binary logistic model, to which Firth's method applies."""
        return self.properties.is_logistic and self.model.is_binary

    @property
    def is_softmax(self) -> bool:
        """Whether it is the binary or the multinomial logistic model."""
        return self.properties.is_logistic and not (
            self.properties.has_cuts or self.model.is_grouped
        )

    def logistic_model(self) -> RowModel:
        """Return the built-in logistic model of the same outcome."""
        model, shares = self.model, self.model.signature.shares
        if self.properties.has_cuts:
            return RowModel.of(BUILT_IN["ordinal"], model.n_classes, {"cuts": self.start})
        if model.is_grouped:
            likelihood = CHOICE if self.properties.needs_one_positive else BUILT_IN["conditional"]
            return RowModel.of(likelihood, 2, {}, group_sizes=model.signature.group_sizes)
        name = "zero_one" if model.is_binary else "multinomial"
        return RowModel.of(BUILT_IN[name], model.n_classes, {}, shares=shares)


def _check_outcome(likelihood: Likelihood, n_classes: int, has_trials: bool) -> None:
    is_binary = likelihood.outcome in ("binary", "plus_minus")
    if likelihood.outcome == "group" and n_classes > 2:
        raise ValueError(
            f"The likelihood {likelihood.name!r} is for two classes, but the target has "
            f"{n_classes}. Give each choice one row for each alternative, with 1 for the chosen."
        )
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
