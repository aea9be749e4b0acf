"""The row's derivatives for NumPy arrays, by one compiled program for each likelihood.

The program reads a buffer of fixed size, and is told how much of it is in use and which derivatives
are wanted. So it depends on neither the number of rows, nor of columns, nor of fits.
"""

import math
import threading
from collections.abc import Callable
from functools import cache
from weakref import WeakSet

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxlib import xla_client

from jaxlogit.core.arrays import Array, as_array
from jaxlogit.core.row_derivatives import Request, RowTerms, as_requested, curvature, over_rows
from jaxlogit.core.row_model import RowModel
from jaxlogit.core.tracing import jitted
from jaxlogit.engine import tuning

ALIGNMENT = 64  # JAX shares a NumPy buffer only if it starts on such a boundary
_OUTPUT_CELLS = 2**22  # at most, which matters from 32 inputs


class _Buffers(threading.local):
    """A thread's input and output for rows whose curvature has this `shape`."""

    shape = 0, 0
    inputs: np.ndarray  # the inputs, the label, the weight, and the three loops' lengths
    outputs: jax.Array  # the loss, the gradient and the Hessian; each call takes over its memory


_buffers, _compiling, _making_device = _Buffers(), threading.Lock(), threading.Lock()
_compiled: WeakSet[Callable[..., jax.Array]] = WeakSet()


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
    shape = 2 if model.signature.is_softmax else S, S  # of the curvature
    if buffers.shape != shape or buffers.outputs.is_deleted():
        _allocate(*shape)
    if count > buffers.inputs.shape[1]:
        return _in_halves(model, request, scores, params, y, weight)

    inputs = buffers.inputs[:, :count].reshape(S + 3, *fits, n)
    inputs[:K], inputs[S], inputs[S + 1] = scores.swapaxes(0, -2), y, weight
    if S > K:
        inputs[K:S] = params.T[..., None]
    turns = -(-count // _lanes(S))
    buffers.inputs[-1, :3] = turns * request.value, turns, turns * (request.hessian is not None)
    program = jitted(_program, (model.function.program, model.signature), (2,), True)
    if program in _compiled:
        buffers.outputs = program(model, buffers.inputs, buffers.outputs)
    else:
        with _compiling:  # or each thread would compile it
            buffers.outputs = program(model, buffers.inputs, buffers.outputs)
            _compiled.add(program)
    outputs = np.asarray(buffers.outputs)[:, :count].reshape(-1, *fits, n).swapaxes(0, -2)
    hessian = None
    if request.hessian:
        hessian = as_requested(model, request, outputs[..., 1 + S :, :].reshape(*fits, *shape, n))
    return RowTerms(
        outputs[..., 0, :] if request.value else None, outputs[..., 1 : 1 + S, :], hessian
    )


def aligned(length: int, dtype: np.dtype | type) -> np.ndarray:
    """Return an empty array that JAX can share. Pages that are never touched cost nothing."""
    size = np.dtype(dtype).itemsize
    raw = np.empty(length + ALIGNMENT // size, dtype)
    skip = -raw.ctypes.data % ALIGNMENT // size
    return raw[skip : skip + length]


def own_device() -> jax.Device:
    """Return a CPU of our own, which runs a program on the thread that calls it.

    JAX's usual one hands each call to another thread. That triples the cost of a small call, and
    is far worse on a busy machine; its setting is global, and not ours to change.
    """
    with _making_device:  # two threads must not each make one
        return _new_device()


@cache
def _new_device() -> jax.Device:
    # The stubs of jaxlib do not resolve the type of a client.
    return xla_client.make_cpu_client(asynchronous=False).devices()[0]  # type: ignore[attr-defined]


def _allocate(rows: int, S: int) -> None:
    height, lanes = 1 + S + rows * S, _lanes(S)
    # One more turn than is needed: a power of two would map all rows to the same cache lines.
    length = lanes * (1 + min(tuning.CHUNK_CELLS // S, _OUTPUT_CELLS // height) // lanes)
    _buffers.inputs = aligned((S + 3) * length, np.float64).reshape(S + 3, length)
    _buffers.outputs = jax.device_put(np.zeros((height, length)), own_device(), may_alias=False)
    _buffers.shape = rows, S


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


def _lanes(S: int) -> int:
    """Return the rows in each turn of the compiled loops: few enough to stay in cache."""
    return 128 if S <= 16 else 32


def _program(model: RowModel, inputs: jax.Array, outputs: jax.Array) -> jax.Array:
    S, lanes = model.n_inputs, _lanes(model.n_inputs)

    def fill(
        outputs: jax.Array, function: Callable[..., Array | jax.Array], first: int, order: int
    ) -> jax.Array:
        def turn(index: jax.Array, outputs: jax.Array) -> jax.Array:
            chunk = lax.dynamic_slice(
                inputs, (0, index * lanes), (S + 2, lanes), allow_negative_indices=False
            )
            rows = as_array(chunk)
            values = over_rows(function, rows[:S], rows[S], -rows[S + 1]).reshape(-1, lanes)
            return lax.dynamic_update_slice(
                outputs, values, (first, index * lanes), allow_negative_indices=False
            )

        return lax.fori_loop(0, inputs[-1, order].astype(jnp.int64), turn, outputs)

    def with_value(scores: jax.Array, label: jax.Array) -> jax.Array:
        return jnp.append(*jax.value_and_grad(model)(scores, label))

    if model.signature.is_softmax:  # whose value adds one logarithm to K exponentials
        outputs = fill(outputs, with_value, 0, 1)
    else:
        outputs = fill(fill(outputs, model, 0, 0), jax.grad(model), 1, 1)
    return fill(outputs, curvature(model), 1 + S, 2)
