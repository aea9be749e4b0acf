"""A row's probabilities as a function of its scores and parameters, with their derivatives."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.arrays import Array
from jaxlogit.core.row_derivatives import GRADIENT, HESSIAN
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.tracing import Traced
from jaxlogit.engine.family import Family
from jaxlogit.engine.predict import implied_probabilities, require_probabilities
from jaxlogit.engine.sources.compiled_row import row_terms


def refuse_groups(family: Family, purpose: str) -> None:
    if family.model.is_grouped:
        raise ValueError(
            f"{purpose} needs each row's own probability, and a model of groups gives only its "
            "share of a group. Use predict_proba, delta_method or cross_validate."
        )


class Response:
    """The positive class's probability if the model is binary, and otherwise every class's."""

    def __init__(self, family: Family, every_class: bool = False) -> None:
        require_probabilities(family)
        model = self.model = family.model
        self.is_softmax = family.is_softmax
        self.is_cumulative = family.properties.is_logistic and family.properties.has_cuts
        self.labels = [1] if model.is_binary and not every_class else list(range(model.n_classes))
        size = len(self.labels) * (1 if self.is_softmax or self.is_cumulative else model.n_inputs)
        self.width = max(size, model.n_scores**2 // 2)  # about how many summands a row has
        if not family.properties.is_normalised:

            def log_probability(inputs: Array, label: jax.Array) -> jax.Array:
                proba = jnp.maximum(implied_probabilities(model, inputs), 0)
                return jnp.log(proba[label.astype(int)] / proba.sum())

            examples = (
                jax.ShapeDtypeStruct(shape, np.float64) for shape in [(model.n_inputs,), ()]
            )
            self.model = RowModel(
                Traced.of(log_probability, *examples),
                replace(model.signature, hyper=(), shares=False),
                (),
            )

    def __call__(self, scores: np.ndarray, params: np.ndarray, order: int = 1) -> list[np.ndarray]:
        """Return for scores (K, n) the probabilities (C, n), and their gradients (C, S, n).

        For `order` 2, their Hessians' rows for the K scores follow, as (C, K, S, n).
        """
        # A grid of predictions is mostly this work, and the logistic model needs no logarithm.
        if self.is_softmax and len(self.labels) == len(scores):
            return (_sigmoid if len(scores) == 1 else _softmax)(scores, order)
        (K, n), found, request = scores.shape, [], HESSIAN if order == 2 else GRADIENT
        for label in self.labels:
            loss, slope, curvature = row_terms(
                self.model, request, scores, params, np.full(n, label), np.ones(n)
            )
            assert loss is not None
            p = np.exp(-loss)
            each = [p, -p * slope]
            if curvature is not None:
                each.append(p * (slope[:K, None] * slope - curvature[:K]))
            found.append(each if p.all() else [np.where(p > 0, part, 0 * p) for part in each])
        return [np.stack(parts) for parts in zip(*found, strict=True)]

    def summands(self, scores: np.ndarray, params: np.ndarray) -> list[np.ndarray]:
        """Return two arrays (..., n), from whose means `from_means` gives those of a call.

        The logistic models need far fewer numbers than their probabilities and gradients have.
        """
        if self.is_cumulative:
            below, density = _sigmoid(params[:, None] - scores, 1)
            return [below, density[0]]
        if self.is_softmax and len(scores) > 1:
            p, (first, second) = _shares(scores), np.triu_indices(len(scores), 1)
            return [p, np.stack([p[j] * p[k] for j, k in zip(first, second, strict=True)])]
        return self(scores, params)

    def from_means(self, values: np.ndarray, slopes: np.ndarray) -> list[np.ndarray]:
        """Return mean probabilities (C, ...) and gradients (C, S, ...), from mean summands."""
        if self.is_cumulative:
            Q = len(values)
            by_cut = np.einsum("cq,q...->cq...", np.eye(Q + 1, Q) - np.eye(Q + 1, Q, -1), slopes)
            gradients = np.concatenate([-by_cut.sum(1, keepdims=True), by_cut], axis=1)
            return [np.diff(values, axis=0, prepend=0, append=1), gradients]
        if self.is_softmax and (K := self.model.n_scores) > 1:
            gradients, (j, k) = np.zeros((K, K, *slopes.shape[1:])), np.triu_indices(K, 1)
            gradients[j, k] = gradients[k, j] = -slopes
            gradients[np.diag_indices(K)] = -gradients.sum(1)
            return [values, gradients]
        return [values, slopes]


def _sigmoid(scores: np.ndarray, order: int) -> list[np.ndarray]:
    p = np.negative(scores)
    np.exp(p, out=p)
    p += 1
    np.reciprocal(p, out=p)
    slope = 1 - p
    slope *= p
    return [p, slope[None]] if order == 1 else [p, slope[None], (slope * (1 - 2 * p))[None, None]]


def _shares(scores: np.ndarray) -> np.ndarray:
    p = scores - scores.max(0)
    np.exp(p, out=p)
    p /= p.sum(0)
    return p


def _softmax(scores: np.ndarray, order: int) -> list[np.ndarray]:
    p = _shares(scores)
    gaps = np.eye(len(p))[..., None] - p
    slopes = p[:, None] * gaps
    if order == 1:
        return [p, slopes]
    return [p, slopes, slopes[:, :, None] * gaps[:, None] - p[:, None, None] * slopes]
