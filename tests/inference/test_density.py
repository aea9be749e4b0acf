import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import sparse

import jaxlogit as jl
from tests.real_data import real
from tests.samples import binary, flipped, flipped_row, multinomial

close = np.testing.assert_allclose
X, y = binary()
OTHERS = {"counts": np.arange(700) % 3, "offset": X[:, 0] ** 2, "trials": 3}


def normal(coef):
    return -(coef**2).sum()


FITS = {
    "sparse": lambda: jl.fit(sparse.csr_array(X), y + (X[:, 1] > 0), **OTHERS),
    "multinomial": lambda: jl.fit(*multinomial()),
    "ordinal": lambda: jl.fit(*multinomial(), likelihood="ordinal"),
    "own": lambda: jl.fit(
        *flipped(), likelihood=jl.Likelihood(flipped_row, params={"noise": -3.0})
    ),
    "conditional": lambda: jl.fit(
        real("modechoice"), "choice ~ ttme + gc", likelihood="conditional", groups="individual"
    ),
    "prior": lambda: jl.fit(X + 5, y, prior=normal),
}


@pytest.mark.parametrize("name", FITS)
def test_its_mode_and_curvature_are_the_estimates_and_their_covariance(name, x64):
    fit = FITS[name]()
    flat, named = ravel_pytree(fit.estimates)

    def function(flat):
        return fit.log_density(named(flat))

    everything = jax.jit(lambda b: (*jax.value_and_grad(function)(b), jax.hessian(function)(b)))
    value, gradient, hessian = everything(flat)
    close(value, fit.loglik + (normal(fit.coef) if name == "prior" else 0), 1e-10)
    close(gradient, 0, atol=1e-5)
    close(np.linalg.inv(-hessian), fit.covariance(), 1e-6, 1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("keywords", [{"firth": True}, {"penalty": 0.1}])
def test_in_float32_too_a_penalty_is_a_prior_and_an_aliased_term_is_held(keywords):
    fit = jl.fit(np.column_stack([X, X[:, 0]]), y, **keywords)
    gradient = jax.grad(jax.jit(fit.log_density))(fit.estimates)
    assert gradient["x0"].dtype == np.float32
    close(list(gradient.values()), 0, atol=1e-4)


def test_a_wrong_key_is_named():
    fit = jl.fit(X, y)
    with pytest.raises(ValueError, match="no estimate named 'x9'"):
        fit.log_density(fit.estimates | {"x9": 0.0})
    with pytest.raises(ValueError, match="'x0' is missing"):
        fit.log_density({"Intercept": 0.0})
