"""Each row's loss and its derivatives in the row's inputs, by autodiff of the row function."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import numpy as np

from jaxlogit.core.arrays import Array, T, jnp, namespace
from jaxlogit.core.row_model import RowModel


@jax.tree_util.register_static
@dataclass(frozen=True)
class Request:
    """What a pass over the rows computes beside the gradient."""

    hessian: Literal["full", "per_class", "diagonal"] | None = None
    single: bool = False  # float32 will do for the Hessian
    value: bool = True


GRADIENT = Request()
GRADIENT_ALONE = Request(value=False)
HESSIAN = Request("full")


class RowTerms(NamedTuple):
    """For n rows with S inputs each. The loss is minus the log-likelihood, times the weight."""

    loss: Array | None  # (..., n)
    gradient: Array  # (..., S, n)
    hessian: Array | None  # (..., S, S, n); or unless it is to be full, its diagonal (..., S, n)

    @property
    def known_loss(self) -> Array:
        """The loss, where the request included it."""
        assert self.loss is not None
        return self.loss

    @property
    def known_hessian(self) -> Array:
        """The Hessian, where the request included it."""
        assert self.hessian is not None
        return self.hessian


def row_terms(
    model: RowModel, request: Request, inputs: Array, y: Array, weight: Array
) -> RowTerms:
    """Return what is requested, for inputs (S, n)."""
    loss, gradient = over_rows(jax.value_and_grad(model), inputs, y, -weight)
    hessian = None
    if request.hessian:
        hessian = as_requested(model, request, over_rows(curvature(model), inputs, y, -weight))
    return RowTerms(loss if request.value else None, gradient, hessian)


def curvature(model: RowModel) -> Callable[[Array, Array], Array]:
    """Return the function that gives a row's Hessian, (S, S); for a softmax, only (2, K).

    A softmax has the Hessian ppᵀ - diag(p), whatever the label. The gradient at its likeliest label
    holds every p and every 1 - p to full precision, and from those come -p and that diagonal.
    """

    def of_softmax(scores: Array, label: Array) -> Array:
        # Of tied classes, the last. XLA vectorises a maximum, but not an argmax.
        classes = jnp.arange(len(scores), dtype=scores.dtype)
        top = jnp.where(scores == scores.max(), classes, 0).max()
        slopes, is_top = jax.grad(model)(scores, top), classes == top
        p, rest = jnp.where(is_top, 1 - slopes, -slopes), jnp.where(is_top, slopes, 1 + slopes)
        return -jnp.stack([p, p * rest])

    return of_softmax if model.signature.is_softmax else jax.hessian(model)


def as_requested(model: RowModel, request: Request, curvatures: Array) -> Array:
    """Return RowTerms' `hessian` from each row's weighted `curvature`."""
    xp, inputs = namespace(curvatures), np.arange(curvatures.shape[-2])
    if not model.signature.is_softmax:
        return curvatures if request.hessian == "full" else curvatures[..., inputs, inputs, :]
    weighted, diagonal = curvatures[..., 0, :, :], curvatures[..., 1, :, :]
    if request.hessian != "full":
        return diagonal
    weight = weighted.sum(-2, keepdims=True)
    outer = weighted[..., None, :] * (-weighted / xp.where(weight > 0, weight, 1))[..., None, :, :]
    if xp is jnp:
        return jnp.where(np.eye(len(inputs), dtype=bool)[..., None], diagonal[..., None, :], outer)
    outer[..., inputs, inputs, :] = diagonal
    return outer


def over_rows(function: Callable[[Array, Array], T], inputs: Array, y: Array, weight: Array) -> T:
    """Return `weight * function(inputs, label)` for each row, with the rows on the last axis."""

    def weighted(values: Array) -> Array:
        # A row without weight may hold anything, and zero times NaN is NaN.
        weights = jnp.broadcast_to(weight, values.shape)
        return jnp.where((weights != 0) | jnp.isfinite(values), values, 0) * weights

    return jax.tree.map(weighted, jax.vmap(function, (1, 0), -1)(inputs, y.astype(inputs.dtype)))
