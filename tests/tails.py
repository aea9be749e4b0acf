"""One row at scores from zero to the far tails, with answers from 400-digit arithmetic."""

from contextlib import contextmanager
from decimal import Decimal, localcontext
from functools import cache

import jax
import numpy as np
from numpy.testing import assert_allclose

from jaxlogit import likelihoods

SCORES = np.array([0, 2**-30, 1, 17, 30, 40, 80, 700, 900, 2**40])
SCORES = np.r_[SCORES, -SCORES[1:]]
LABELS = {"zero_one": [1, 0], "plus_minus": [1, -1], "multinomial": [0, 1]}  # positive first
BAD_LABELS = {
    name: [other, 2, 0.5, np.nan, np.inf] for name, other in zip(LABELS, (-1, 0, -1), strict=True)
}


@contextmanager
def strict_jax():
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        yield


def batched(*functions):
    """The functions of (w, X, y), compiled for a batch of coefficients and labels."""
    return jax.jit(jax.vmap(lambda *args: [f(*args) for f in functions], (0, None, 0)))


@cache
def autodiff(name):
    f = getattr(likelihoods, name)
    return batched(f, jax.grad(f), jax.hessian(f))


def one_row(functions, name, dtype, labels):
    w = SCORES.astype(dtype).reshape((-1, 1, 1) if name == "multinomial" else (-1, 1))
    return functions(w, np.ones((1, 1), dtype), np.resize(np.array(labels, float), (len(w), 1)))


def assert_exact(functions, name, dtype):
    """The functions end in the gradient and Hessian of log sigmoid(sign * score)."""
    info = np.finfo(dtype)
    for label, sign in zip(LABELS[name], (1, -1), strict=True):
        results = one_row(functions, name, dtype, label)
        wanted = np.array([_exact(sign * z) for z in SCORES]).T * [[1], [sign], [1]]
        for got, want in zip(results, wanted[-len(results) :], strict=True):
            assert got.dtype == dtype
            assert_allclose(np.ravel(got), want, rtol=8 * info.eps, atol=info.tiny)


@cache
def _exact(z):
    with localcontext(prec=400, Emin=-(10**15), Emax=10**15):
        e = Decimal(-z).exp()
        return float(-(1 + e).ln()), float(e / (1 + e)), float(-e / (1 + e) ** 2)
