"""A fit of float32 rows that are already on the device, beside PyTorch's L-BFGS and one pass.

python experiments/benchmarks/gpu.py                   # 20M x 128; needs PyTorch and 40 GB
python experiments/benchmarks/gpu.py --rows 200000     # small enough for a CPU
"""

import argparse
import os
import statistics
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the device

import jax
import jax.numpy as jnp
import numpy as np
import torch

import jaxlogit as jl

TOLERANCES = [10.0**-k for k in range(1, 10)]


def generate(rows, columns):
    """Neighbouring columns are correlated by 0.4."""
    keys = jax.random.split(jax.random.key(0), 3)

    @jax.jit
    def draw():
        noise = jax.random.normal(keys[0], (rows, columns), jnp.float32)
        X = noise + jnp.roll(noise, 1, axis=1) / 2
        truth = jax.random.normal(keys[1], (columns,), jnp.float32) / columns**0.5
        return X, (jax.random.logistic(keys[2], (rows,)) < X @ truth).astype(jnp.int8)

    return jax.block_until_ready(draw())


def torch_fit(X, y, tol):
    theta = torch.zeros(X.shape[1] + 1, device=X.device, requires_grad=True)
    solver = torch.optim.LBFGS(
        [theta], max_iter=200, tolerance_grad=tol, tolerance_change=0, line_search_fn="strong_wolfe"
    )

    def loss():
        solver.zero_grad()
        value = torch.nn.functional.binary_cross_entropy_with_logits(X @ theta[1:] + theta[0], y)
        value.backward()
        return value

    solver.step(loss)
    return theta.detach().cpu().numpy()


def median_seconds(call, repeats=5):
    """Of warm calls, each of which must wait for its result."""
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def report(name, fit, tolerances, best, accuracy):
    """Time it at the loosest tolerance that is accurate enough, or else at the tightest."""
    for tol in tolerances:
        if (error := abs(fit(tol) - best).max()) <= accuracy:
            break
    verdict = "" if error <= accuracy else ", which is not accurate enough"
    seconds = median_seconds(lambda: fit(tol))
    print(f"{name}: {seconds:.4f} s at tol {tol:g}, error {error:.1g}{verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--columns", type=int, default=128)
    parser.add_argument("--accuracy", type=float, default=1e-4, help="in each coefficient")
    arguments = parser.parse_args()
    X, y = generate(arguments.rows, arguments.columns)
    print(f"{X.shape[0]:,} x {X.shape[1]} float32 on {X.device.device_kind}")
    best = jl.fit(X, y, solver="newton", tol=1e-12).theta[0]

    one_pass = median_seconds(lambda: np.asarray(X.sum()))
    print(f"one pass, as X.sum(): {one_pass:.4f} s, {X.nbytes / one_pass / 1e9:.0f} GB/s")
    report("jaxlogit", lambda tol: jl.fit(X, y, tol=tol).theta[0], [1e-9], best, arguments.accuracy)
    shared = torch.from_dlpack(X), torch.from_dlpack(y).float()
    report(
        "PyTorch L-BFGS", lambda tol: torch_fit(*shared, tol), TOLERANCES, best, arguments.accuracy
    )


if __name__ == "__main__":
    main()
