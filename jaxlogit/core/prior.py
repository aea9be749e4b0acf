"""A researcher's prior on the coefficients, whose derivatives come from autodiff."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxlogit.core.arrays import Array, jnp, namespace
from jaxlogit.core.layout import Layout
from jaxlogit.core.objective import Objective, Point
from jaxlogit.core.row_derivatives import Request
from jaxlogit.core.tracing import Traced, jit, why_untraceable


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedPrior:
    """A `Prior` from a function of `coef`. Centring the columns changes only the intercepts."""

    log_density: Traced  # of theta

    @classmethod
    def of(
        cls, prior: Callable[[jax.Array], jax.Array], layout: Layout, dtype: DTypeLike = np.float64
    ) -> "TracedPrior":
        """Trace the function as it is now."""

        def log_density(theta: Array) -> jax.Array:
            value = prior(jnp.asarray(layout.for_users(theta)[0]))
            if jnp.shape(value) != ():
                raise ValueError(f"it must return one number, not {jnp.shape(value)}: sum it")
            return jnp.asarray(value, dtype)

        try:
            return cls(Traced.of(log_density, jax.ShapeDtypeStruct((layout.size,), dtype)))
        except (TypeError, ValueError, IndexError) as error:
            shape = layout.for_users(np.empty(layout.size))[0].shape
            raise ValueError(
                f"The prior cannot be traced as a function of coef, of shape {shape}: "
                f"{why_untraceable(error)}"
            ) from error

    def request(self, request: Request) -> Request:
        return replace(request, value=True)

    def terms(
        self, objective: Objective, point: Point, request: Request
    ) -> tuple[Array, Array, Array | None]:
        return self.derivatives(point.theta, request)

    def derivatives(self, theta: Array, request: Request) -> tuple[Array, Array, Array | None]:
        """Return minus the log density, its gradient, and its full Hessian if requested."""
        if theta.ndim > 1:
            each = [self.derivatives(one, request) for one in theta]
            return jax.tree.map(lambda *parts: np.stack(parts), *each)
        value, gradient = _value_and_gradient(self.log_density, theta)
        terms = (
            value,
            gradient,
            _hessian(self.log_density, theta) if request.hessian == "full" else None,
        )
        return jax.tree.map(lambda term: -namespace(theta).asarray(term), terms)


@jit
def _value_and_gradient(function: Traced, theta: Array) -> tuple[Array, Array]:
    return jax.value_and_grad(function)(theta)


@jit
def _hessian(function: Traced, theta: Array) -> Array:
    return jax.hessian(function)(theta)
