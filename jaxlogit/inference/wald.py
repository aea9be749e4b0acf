"""Wald tests that several terms, or the values of a function, are all zero."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxlogit.inference.covariance import Covariance, Errors
from jaxlogit.inference.estimates import DIVERGES, Estimates, Function
from jaxlogit.inference.information import Withheld
from jaxlogit.inference.table import Table
from jaxlogit.inference.terms import named_columns

_LEAST = 1e-11  # a singular value, as a share of the largest, that is not rounding


@dataclass(frozen=True, eq=False, repr=False)
class ChiSquareTest(Table):
    """A `Table` of chi-square tests, whose first row is the main one."""

    @property
    def statistic(self) -> float:
        """The main test's chi-square statistic."""
        return float(self.columns["statistic"][0])

    @property
    def df(self) -> int:
        """The main test's degrees of freedom."""
        return int(self.columns["df"][0])

    @property
    def p_value(self) -> float:
        """The main test's p-value."""
        return float(self.columns["p_value"][0])


def chi_square_columns(
    names: Sequence[str], tests: Sequence[tuple[float, int]]
) -> dict[str, object]:
    """Return a table's columns from each row's statistic and degrees of freedom."""
    from scipy.special import chdtrc

    statistic, df = np.array(tests, float).reshape(-1, 2).T
    statistic = np.where(df > 0, np.maximum(statistic, 0), np.nan)
    numbers = {"statistic": statistic, "df": df.astype(int), "p_value": chdtrc(df, statistic)}
    return {"term": tuple(names), **numbers}


def wald_test(
    estimates: Estimates, errors: Errors, hypothesis: str | Sequence[str] | Function
) -> ChiSquareTest:
    """Call under `host_settings`."""
    if callable(hypothesis):
        _, values, jacobian, obstacles = estimates.quantities(hypothesis)
        name = getattr(hypothesis, "__name__", "")
        name = name if name.isidentifier() else "f"
        reason = next((reason for reason, mask in obstacles.items() if mask.any()), None)
    else:
        texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
        if not (isinstance(texts, Sequence) and texts and all(isinstance(x, str) for x in texts)):
            raise ValueError(
                'wald_test takes terms, such as "C(race)" or ["age", "lwt"], or a function of the '
                "estimates that is zero under the null hypothesis."
            )
        jacobian = _named_constraints(estimates, texts)
        name, values = " + ".join(texts), jacobian @ estimates.theta
        reason = DIVERGES if jacobian[:, estimates.diverging].any() else None
    test, notes = (np.nan, len(values)), list(errors.notes)
    try:
        if reason:
            raise Withheld(reason)
        if errors.covariance is not None:
            test = chi_square(values, jacobian, errors.covariance)
    except Withheld as cause:
        notes.append(f"The test is withheld: {cause}.")
    heading = *estimates.summary.about, f"Wald test{f'; {errors.name}' * bool(errors.name)}"
    return ChiSquareTest(heading, chi_square_columns([name], [test]), np.nan, tuple(notes))


def _named_constraints(estimates: Estimates, texts: Sequence[str]) -> np.ndarray:
    """Return the constraints that some terms, and any of the likelihood's parameters, are zero."""
    layout, rows = estimates.layout, estimates.summary.columns["term"]
    places = range(layout.n_coefficients, layout.size)
    params = dict(zip(rows[len(rows) - layout.n_params :], places, strict=True))
    own = np.equal.outer([params[text] for text in texts if text in params], range(layout.size))
    terms = [text for text in texts if text not in params]
    columns = [j for text in terms for j in named_columns(estimates.encoding, text)]
    return np.vstack([constraints_on(estimates, np.unique(columns)), own]) if columns else 1.0 * own


def constraints_on(estimates: Estimates, columns: np.ndarray) -> np.ndarray:
    """Return L, such that L @ theta = 0 says that these columns add nothing to the others.

    Where columns are aliased, its rows span the estimable functions of their coefficients.
    """
    layout, rows = estimates.layout, np.eye(len(columns))
    if estimates.span is not None:
        null = estimates.span.constraints
        sizes = abs(null).max(0)[columns]
        sizes = np.where(sizes > 0, sizes, 1)
        _, values, vectors = np.linalg.svd(null[:, columns] / sizes)
        rows = vectors[(values > 1e-8).sum() :] / sizes
        rows[abs(rows) * sizes < 1e-12] = 0
    on_design = np.zeros((len(rows), layout.width))
    on_design[:, columns] = rows
    classes = np.eye(layout.n_scores)
    if estimates.is_shift_invariant:  # only differences between classes mean anything
        classes = classes[:-1] - classes[-1]
    return layout.join(np.kron(classes, on_design).reshape(-1, layout.n_scores, layout.width))


def chi_square(
    values: np.ndarray, jacobian: np.ndarray, covariance: Covariance
) -> tuple[float, int]:
    """Return Wald's statistic, and the number of constraints that the others do not imply."""
    scales = np.sqrt(abs(covariance.matrix.diagonal()))
    rows = covariance.in_frame(jacobian) * scales
    lengths = np.linalg.norm(rows, axis=1)
    if not lengths.any():
        raise Withheld("it constrains nothing that the data determine")
    lengths[lengths == 0] = 1
    # On an orthonormal basis of the constraints, nearly collinear terms keep their digits.
    left, sizes, basis = np.linalg.svd(rows / lengths[:, None], full_matrices=False)
    df = int((sizes > _LEAST * sizes[0]).sum())
    along = (values / lengths) @ left[:, :df]
    if np.linalg.norm(values / lengths - left[:, :df] @ along) > 1e-6 * (1 + np.linalg.norm(along)):
        raise Withheld("its constraints contradict each other, or one has a derivative of zero")
    basis = basis[:df] / np.where(scales > 0, scales, np.inf)
    variances, axes = np.linalg.eigh(basis @ covariance.matrix @ basis.T)
    if variances[0] <= 1e-14 * variances[-1]:
        raise Withheld(
            "the covariance of its constraints is not positive definite, as happens with no more "
            "clusters than constraints"
        )
    return float(((along / sizes[:df] @ axes) ** 2 / variances).sum()), df
