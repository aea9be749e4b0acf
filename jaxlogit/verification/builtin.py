"""Checking the closed forms that ship with the package."""

import numpy as np
from numpy.typing import ArrayLike

from jaxlogit import closed_form, likelihoods
from jaxlogit.errors import DataError
from jaxlogit.verification.examples import moderate_coefficients
from jaxlogit.verification.function import jit_quickly
from jaxlogit.verification.verify import Report, verify

LIKELIHOODS = {
    name: getattr(likelihoods, name) for name in ("zero_one", "plus_minus", "multinomial")
}
_MAX_ROWS, _MAX_COEFFICIENTS = 2_000, 200


def verify_closed_forms(
    X: ArrayLike | None = None, y: ArrayLike | None = None
) -> dict[str, Report]:
    """A report on each likelihood's gradient and Hessian, on seeded data or on (X, y).

    Labels may be of any kind; the binary forms take the last class against the rest. A formula is
    as right on a part as on the whole, so larger data is thinned evenly to 2,000 rows, and to the
    columns that give 200 coefficients. The models that need data of another kind are checked on
    seeded data only.
    """
    reports = {
        name: verify(
            function,
            example_args(name, X, y),
            gradient=jit_quickly(getattr(closed_form, f"{name}_gradient")),
            hessian=jit_quickly(getattr(closed_form, f"{name}_hessian")),
        )
        for name, function in LIKELIHOODS.items()
    }
    if X is None:
        w, X, y = example_args("multinomial")
        ordered = (w[0], np.array([-0.5, 0.7])), X, y
        reports["ordinal"] = verify(
            likelihoods.ordinal, ordered, gradient=closed_form.ordinal_gradient
        )
        in_groups = w[0], X.reshape(10, 5, -1), 1 * (y.reshape(10, 5) == 0)
        gradient = closed_form.conditional_gradient
        reports["conditional"] = verify(likelihoods.conditional, in_groups, gradient=gradient)
    return reports


def example_args(
    likelihood: str, X: ArrayLike | None = None, y: ArrayLike | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(w, X, y) in a likelihood's encoding, with a seeded w of moderate scores."""
    rng = np.random.default_rng(0)
    if X is None or y is None:
        X, y = np.c_[np.ones(50), rng.normal(size=(50, 3))], rng.integers(3, size=50)
    X, y = np.asarray(X), np.asarray(y)
    if X.ndim != 2 or y.shape != X.shape[:1] or not X.size:
        raise DataError(f"X must be (n, d) and y must be (n,), not {X.shape} and {y.shape}.")
    classes, codes = np.unique(y, return_inverse=True)
    if likelihood == "multinomial":
        leading: tuple[int, ...] = (max(len(classes) - 1, 1),)
    else:
        leading, positive = (), (codes == len(classes) - 1).astype(int)
        codes = positive if likelihood == "zero_one" else 2 * positive - 1
    rows = _evenly(len(X), _MAX_ROWS)
    columns = _evenly(X.shape[1], max(_MAX_COEFFICIENTS // np.prod(leading, dtype=int), 1))
    X = X[np.ix_(rows, columns)].astype(float)
    return moderate_coefficients(rng, X, leading), X, codes[rows]


def _evenly(size: int, most: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)
