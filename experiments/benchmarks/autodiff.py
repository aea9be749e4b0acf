"""Blocks and batches against the plain JAX that a researcher would write instead."""

from functools import partial

import datasets
import numpy as np
from fits import stacked, with_ones
from harness import OURS, Contender, Job

NEWTON_STEPS, ADAM_STEPS = 5, 100
GRID = {"learning_rate": np.geomspace(1e-3, 3e-2, 16), "penalty": np.geomspace(1e-4, 1e-1, 16)}


def scaled(n, d):
    data = datasets.binary(n, d)
    return data | {"X": (data["X"] - data["X"].mean(axis=0)) / data["X"].std(axis=0)}


def in_float64():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def blocked_newton(X, y):
    from jaxlogit import solve

    jax = in_float64()
    X, y = jax.device_put((X, y))

    def call(_):
        solution = solve(X, y, solver="newton", max_steps=NEWTON_STEPS, stop_early=False)
        return stacked(solution.intercept, solution.coef)

    return call


def plain_newton(X, y):
    jax = in_float64()
    X, y = jax.device_put((with_ones(X), y))

    def loss(w, X, y):
        return jax.numpy.mean(jax.nn.softplus((1 - 2 * y) * (X @ w)))

    @jax.jit
    def step(w, X, y):
        return w - jax.numpy.linalg.solve(jax.hessian(loss)(w, X, y), jax.grad(loss)(w, X, y))

    def call(_):
        w = np.zeros(X.shape[1])
        for _ in range(NEWTON_STEPS):
            w = step(w, X, y)
        return np.asarray(w)[None]

    return call


def adam_sweep(X, y):
    import optax

    from jaxlogit import sweep

    settings = {"max_steps": ADAM_STEPS, "stop_early": False, "standardize": False}
    return lambda _: sweep(X, y, solver=optax.adam, grid=GRID, **settings).coef


def adam_loop(X, y):
    import optax

    from jaxlogit import solve

    jax = in_float64()
    X, y = jax.device_put((X, y))

    @jax.jit
    def single(X, y, rate, penalty):
        settings = {"max_steps": ADAM_STEPS, "stop_early": False}
        return solve(X, y, solver=optax.adam(rate), penalty=penalty, **settings).coef

    pairs = [(rate, penalty) for rate in GRID["learning_rate"] for penalty in GRID["penalty"]]
    return lambda _: np.array([single(X, y, *pair) for pair in pairs])


def same_iterates(X, y, reference):
    expected = reference(X, y)(None)
    return lambda result: abs(result - expected).max() / 1e-8


JOBS = {
    "newton": Job(
        f"{NEWTON_STEPS} Newton steps, 1M x 100",
        2,
        partial(scaled, 10**6, 100),
        {OURS: Contender(blocked_newton), "jax.hessian": Contender(plain_newton)},
        partial(same_iterates, reference=plain_newton),
    ),
    "sweep": Job(
        f"256 Adam fits of {ADAM_STEPS} steps, 20k x 100",
        3,
        partial(scaled, 20_000, 100),
        {OURS: Contender(adam_sweep), "loop of compiled fits": Contender(adam_loop)},
        partial(same_iterates, reference=adam_sweep),
    ),
}
