"""Tune one ridge penalty for each feature, by gradient descent on a validation loss.

`jax.grad` goes through `jl.solve`, so forty penalties cost no more to tune than one.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxlogit as jl

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
USEFUL, NOISE = 5, 35
truth = np.append(rng.choice([-1.5, 1.5], USEFUL), np.zeros(NOISE))


def draw(n):
    X = rng.normal(size=(n, len(truth)))
    return X, 1 * (X @ truth > rng.logistic(size=n))


train, validation, test = draw(200), draw(1000), draw(20_000)


@jax.jit
def loss(log_penalties, rows):
    solution = jl.solve(*train, penalty=1.0, penalty_factor=jnp.exp(log_penalties))
    return jl.objective(*rows)(solution.coef, solution.intercept)


grid = [np.full(len(truth), value) for value in np.linspace(-9, 1, 41)]
shared = tuned = min(grid, key=lambda each: loss(each, validation))
optimiser, gradient = optax.adam(0.2), jax.jit(jax.grad(loss))
state = optimiser.init(tuned)
for _ in range(60):
    updates, state = optimiser.update(gradient(tuned, validation), state)
    tuned = optax.apply_updates(tuned, updates)

print(f"Test log loss with the best shared penalty: {loss(shared, test):.3f}")
print(f"Test log loss with one penalty per feature: {loss(tuned, test):.3f}")
useful, noise = (np.exp(np.median(part)) for part in np.split(tuned, [USEFUL]))
print(f"Median penalty: {useful:.2g} on the useful features, {noise:.2g} on the noise")
