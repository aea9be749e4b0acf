"""The row's derivatives for NumPy arrays, by one compiled program for each likelihood.

The program reads a buffer of fixed size, and is told how much of it is in use and which derivatives
are wanted. So it depends on neither the number of rows, nor of columns, nor of fits.
"""

import math
import threading
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxlib import xla_client

from jaxlogit.core.arrays import as_array
from jaxlogit.core.row_derivatives import Request, RowTerms, over_rows
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.tracing import jitted
from jaxlogit.engine import tuning

ALIGNMENT = 64  # JAX shares a NumPy buffer only if it starts on such a boundary
_LANES = 128  # rows in each turn of the compiled loops
_OUTPUT_CELLS = 2**22  # at most, which matters from 32 classes


class _Buffers(threading.local):
    """A thread's input and output for rows with `n_inputs` inputs."""

    n_inputs = 0
    given: np.ndarray  # the inputs, the label, the weight, and the three loops' lengths
    found: jax.Array  # the loss, the gradient and the Hessian; each call takes over its memory


_buffers = _Buffers()


def row_terms(
    model: RowModel,
    request: Request,
    scores: np.ndarray,
    params: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
) -> RowTerms:
    """Return what is requested for scores (K, n), or (fits, K, n), and params (Q,) or (fits, Q)."""
    (*fits, K, n), buffers = scores.shape, _buffers
    S, count = K + params.shape[-1], math.prod(fits) * n
    if buffers.n_inputs != S or buffers.found.is_deleted():
        _allocate(S)
    if count > buffers.given.shape[1]:
        return _in_halves(model, request, scores, params, y, weight)

    given = buffers.given[:, :count].reshape(S + 3, *fits, n)
    given[:K], given[S], given[S + 1] = scores.swapaxes(0, -2), y, weight
    if S > K:
        given[K:S] = params.T[..., None]
    turns = -(-count // _LANES)
    buffers.given[-1, :3] = turns * request.value, turns, turns * (request.hessian is not None)
    program = jitted(_program, (model.function.program, model.signature), (2,), True)
    buffers.found = program(model, buffers.given, buffers.found)
    found = np.asarray(buffers.found)[:, :count].reshape(-1, *fits, n).swapaxes(0, -2)
    return RowTerms(
        found[..., 0, :] if request.value else None,
        found[..., 1 : 1 + S, :],
        found[..., 1 + S :, :].reshape(*fits, S, S, n) if request.hessian else None,
    )


def aligned(length: int, dtype: np.dtype | type) -> np.ndarray:
    """Return an empty array that JAX can share. Pages that are never touched cost nothing."""
    size = np.dtype(dtype).itemsize
    raw = np.empty(length + ALIGNMENT // size, dtype)
    skip = -raw.ctypes.data % ALIGNMENT // size
    return raw[skip : skip + length]


@cache
def own_device() -> jax.Device:
    """Return a CPU of our own, which runs a program on the thread that calls it.

    JAX's usual one hands each call to another thread. That triples the cost of a small call, and
    is far worse on a busy machine; its setting is global, and not ours to change.
    """
    # The stubs of jaxlib do not resolve the type of a client.
    return xla_client.make_cpu_client(asynchronous=False).devices()[0]  # type: ignore[attr-defined]


def _allocate(S: int) -> None:
    height = 1 + S + S * S
    # One more turn than is needed: a power of two would map all rows to the same cache lines.
    length = _LANES * (1 + min(tuning.CHUNK_CELLS // S, _OUTPUT_CELLS // height) // _LANES)
    _buffers.given = aligned((S + 3) * length, np.float64).reshape(S + 3, length)
    _buffers.found = jax.device_put(np.zeros((height, length)), own_device(), may_alias=False)
    _buffers.n_inputs = S


def _in_halves(
    model: RowModel,
    request: Request,
    scores: np.ndarray,
    params: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
) -> RowTerms:
    """Split the rows, or where there is only one, the fits."""
    if by_row := len(y) > 1:
        halves = slice(len(y) // 2), slice(len(y) // 2, None)
        parts = ((scores[..., half], params, y[half], weight[..., half]) for half in halves)
    else:
        weight = np.broadcast_to(weight, (len(scores), 1))
        halves = slice(len(scores) // 2), slice(len(scores) // 2, None)
        parts = ((scores[half], params[half], y, weight[half]) for half in halves)
    terms = [jax.tree.map(np.array, row_terms(model, request, *part)) for part in parts]
    return jax.tree.map(lambda *each: np.concatenate(each, axis=-1 if by_row else 0), *terms)


def _program(model: RowModel, given: jax.Array, found: jax.Array) -> jax.Array:
    S, first = model.n_inputs, 0
    for order, function in enumerate([model, jax.grad(model), jax.hessian(model)]):

        def turn(index: jax.Array, found: jax.Array, function=function, first=first) -> jax.Array:  # type: ignore[no-untyped-def]
            chunk = lax.dynamic_slice(
                given, (0, index * _LANES), (S + 2, _LANES), allow_negative_indices=False
            )
            rows = as_array(chunk)
            values = over_rows(function, rows[:S], rows[S], -rows[S + 1]).reshape(-1, _LANES)
            return lax.dynamic_update_slice(
                found, values, (first, index * _LANES), allow_negative_indices=False
            )

        found = lax.fori_loop(0, given[-1, order].astype(jnp.int64), turn, found)
        first += S**order
    return found
