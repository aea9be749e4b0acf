"""A group function's derivatives for NumPy arrays, by one compiled program for each group size.

A group's Hessian is never formed, since it grows as the square of the size. The program multiplies
it by a vector, as the derivative of the gradient along that vector (Pearlmutter, 1994).
"""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from jaxlogit.core.arrays import Array, jnp
from jaxlogit.core.row_model import PADDING, GroupModel, RowModel
from jaxlogit.core.tracing import jitted
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.compiled_row import own_device
from jaxlogit.engine.threads import check_abandoned


class GroupTerms(NamedTuple):
    """Of minus the log-likelihood, for N groups with S inputs each."""

    loss: np.ndarray  # (N,)
    gradient: np.ndarray  # (S, N)
    product: np.ndarray  # (S, N): the Hessian times the tangent


def group_terms(
    model: GroupModel, inputs: np.ndarray, labels: np.ndarray, tangents: np.ndarray | None = None
) -> GroupTerms:
    """Evaluate N groups of one padded size, from labels (size, N) and inputs (S, N).

    A group's inputs are its scores, and then the likelihood's own parameters.
    """
    (S, count), size = inputs.shape, len(labels)
    one, lanes = model.of_size(size), max(tuning.GROUP_CELLS // size, 1)
    program = jitted(_program, (one.function.program, one.signature), (), True)
    found = np.empty((1 + 2 * S, count))
    for start in range(0, count, lanes):
        check_abandoned()
        given, some = np.zeros((2 * S + size, lanes)), slice(start, start + lanes)
        used = given[:, : count - start]
        given[2 * S :] = PADDING
        used[:S], used[2 * S :] = inputs[:, some], labels[:, some]
        if tangents is not None:
            used[S : 2 * S] = tangents[:, some]
        with jax.default_device(own_device()):
            result = program(one, given)
        found[:, some] = np.asarray(result)[:, : count - start]
    return GroupTerms(found[0], found[1 : 1 + S], found[1 + S :])


@partial(jax.vmap, in_axes=(None, 1), out_axes=1)
def _program(model: RowModel, given: Array) -> Array:
    S = (len(given) - 2 * model.n_params) // 3 + model.n_params
    inputs, tangent, labels = given[:S], given[S : 2 * S], given[2 * S :]
    both = jax.value_and_grad(lambda inputs: -model(inputs, labels))
    (loss, gradient), (_, product) = jax.jvp(both, (inputs,), (tangent,))
    return jnp.concatenate([loss[None], gradient, product])
