"""Logistic regression on JAX: write the likelihood once, and autodiff supplies the rest.

`fit` fits a model to data, and `path`, `cross_validate` and `sweep` fit many. `solve` and
`objective` are pure JAX. `Likelihood` describes a model of your own, `verify` checks a derivation,
and `run` runs an experiment.

Examples
--------
The examples in every other docstring continue from this one.

>>> import jax, jax.numpy as jnp, numpy as np, pandas as pd
>>> import jaxlogit as jl
>>> rng = np.random.default_rng(0)
>>> X = rng.normal(size=(400, 2))
>>> y = (X @ [1.5, -0.5] + rng.logistic(size=400) > 0).astype(int)
>>> rows = pd.DataFrame({"y": y, "dose": X[:, 0], "age": X[:, 1], "site": np.arange(400) % 20})
>>> data, held_out = rows[:200], rows[200:]
>>> fit = jl.fit(data, "y ~ dose + age")
>>> fit.coef.round(2)
array([ 2.03, -0.78])
"""

import lazy_loader

# Names are listed in __init__.pyi and load on first use: JAX alone takes half a second to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
