"""SVRG (Johnson and Zhang, 2013), as an Optax transform."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax


class State(NamedTuple):
    step: jax.Array
    anchor: jax.Array
    full_gradient: jax.Array  # at the anchor
    passes: jax.Array  # which the trace reports


def svrg(learning_rate, rows, inner_steps):
    """Correct each minibatch's gradient by its error at an anchor, which moves now and then."""

    def init(params):
        return State(jnp.array(0), params, jnp.zeros_like(params), jnp.array(0.0))

    def update(gradient, state, params, *, batch, grad_fn, **_):
        moves = state.step % inner_steps == 0
        anchor, full = jax.lax.cond(
            moves, lambda: (params, grad_fn(params)), lambda: (state.anchor, state.full_gradient)
        )
        direction = gradient - grad_fn(anchor, batch) + full
        # Two gradients of the batch at every step, and one of all rows at every anchor.
        passes = state.passes + 2 * len(batch) / rows + moves
        return -learning_rate * direction, State(state.step + 1, anchor, full, passes)

    return optax.GradientTransformationExtraArgs(init, update)


def digits_gained(fit, sample):
    """Of the gradient's norm: between a quarter of the run and 60%, and as long again after."""
    digits = -np.log10(fit.trace.gradient_norm)
    begin, middle, end = (np.median(part) for part in np.array_split(digits, 11)[2::4])
    return {"late_digits": end - middle, "late_over_early": (end - middle) / (middle - begin)}
