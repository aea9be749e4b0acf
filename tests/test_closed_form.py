from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxlogit import closed_form, likelihoods
from tests import tails


@pytest.fixture(autouse=True)
def strict():
    with tails.strict_jax():
        yield


@cache
def closed(name):
    return tails.batched(*(getattr(closed_form, f"{name}_{k}") for k in ("gradient", "hessian")))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", tails.LABELS)
def test_exact_in_both_tails_and_at_zero(name, dtype):
    tails.assert_exact(closed(name), name, dtype)


@pytest.mark.parametrize("name", tails.LABELS)
def test_a_label_outside_the_encoding_gives_nan_throughout(name):
    for part in tails.one_row(closed(name), name, np.float64, tails.BAD_LABELS[name]):
        assert np.isnan(part).all()


def test_multinomial_equals_autodiff_in_value_and_shape():
    rng = np.random.default_rng(0)
    W = rng.normal(size=(4, 3, 5)) * np.array([0, 1, 10, 1000])[:, None, None]
    args = W, rng.normal(size=(40, 5)), rng.integers(4, size=(4, 40))
    wanted = tails.autodiff("multinomial")(*args)[1:]
    for got, want in zip(closed("multinomial")(*args), wanted, strict=True):
        assert_allclose(got, want, rtol=1e-10, atol=1e-12, strict=True)


@pytest.mark.parametrize("f", [closed_form.zero_one_gradient, likelihoods.zero_one])
def test_labels_of_another_length_are_refused(f):
    with pytest.raises(ValueError, match=r"one label per row|inconsistent sizes"):
        jax.eval_shape(f, np.ones(2), np.ones((3, 2)), np.ones(1))
