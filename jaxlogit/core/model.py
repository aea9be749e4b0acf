"""A row function, dressed so that binary and multinomial models look alike."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxlogit import likelihoods
from jaxlogit.core.arrays import Array


def is_built_in(function: Callable[..., Any]) -> bool:
    return getattr(function, "__module__", None) == likelihoods.__name__


@jax.tree_util.register_static
@dataclass(frozen=True)
class Likelihood:
    """The log-likelihood of one row, as a function of its scores: one if binary, else K."""

    row: Callable[..., Array]
    n_scores: int = 1
    negative_label: int = 0
    grouped: bool = False  # the label is then the share of a row's trials that succeeded

    @classmethod
    def named(cls, likelihood: Any, n_classes: int | None = None) -> "Likelihood":
        if callable(likelihood):
            return cls(likelihood)
        if likelihood == "plus_minus":
            return cls(likelihoods.plus_minus_row, negative_label=-1)
        if likelihood != "multinomial":
            return cls(likelihoods.zero_one_row)
        if n_classes is None or n_classes < 2:
            raise ValueError('likelihood="multinomial" needs n_classes, of at least 2.')
        return cls(likelihoods.multinomial_row, n_scores=int(n_classes))

    @property
    def is_binary(self) -> bool:
        return self.n_scores == 1

    @property
    def is_logistic(self) -> bool:
        return is_built_in(self.row)

    def __call__(self, scores: Array, label: Array) -> Array:
        if not self.is_binary:
            return self.row(scores, label)
        if not self.grouped:
            return self.row(scores[0], label)
        failure, success = self.log_probabilities(scores)
        return label * success + (1 - label) * failure

    def log_probabilities(self, scores: Array) -> Array:
        """Of every outcome: (negative, positive), or the K classes."""
        if not self.is_binary:
            return jax.nn.log_softmax(scores)
        labels = jnp.array([self.negative_label, 1], scores.dtype)
        return jax.vmap(self.row, (None, 0))(scores[0], labels)
