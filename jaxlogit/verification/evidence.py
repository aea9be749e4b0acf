"""A candidate's results at several probes, to which a hypothesis about its mistake is fitted."""

from collections.abc import Mapping

import numpy as np

from jaxlogit.verification.candidate import RTOL, Candidate, Comparison

FIT_RTOL = 100 * RTOL


class Evidence:
    """Comparisons, stacked along a first axis of probes."""

    def __init__(self, candidate: Candidate, comparisons: list[Comparison]) -> None:
        self.candidate, self.order = candidate, candidate.order
        self.function = candidate.reference.function
        self.x = np.stack([each.probe.x for each in comparisons])
        self.got = np.stack([each.got for each in comparisons])
        self.truth = np.stack([each.truth for each in comparisons])
        self.scale = np.stack([each.scale for each in comparisons])

    def truth_with(self, changes: Mapping[int, np.ndarray]) -> np.ndarray:
        """The truth at each probe, with leaves of the other arguments replaced."""
        function = self.function.with_arguments(changes)
        return np.stack([function.derivative(x, self.order) for x in self.x])

    def got_with(self, changes: Mapping[int, np.ndarray]) -> np.ndarray:
        """The candidate's result at each probe, with leaves of the other arguments replaced."""
        return np.stack([self.candidate(x, changes) for x in self.x])

    def are_equal(self, a: np.ndarray, b: np.ndarray) -> bool:
        """Whether two stacks of results differ by no more than rounding."""
        return bool(np.all(np.abs(a - b) <= FIT_RTOL * (self.scale + np.abs(b))))

    def fit_factor(
        self, got: np.ndarray, model: np.ndarray, term: np.ndarray | None = None
    ) -> float | None:
        """The a for which got = a * model + b * term, if one exists. Each entry has its own b."""
        a = None
        # A thin slice first: it refutes most hypotheses at a fraction of the cost.
        for part in (np.s_[..., ::17] if self.order == 2 else ..., ...):
            scale = self.scale[part] + np.abs(model[part])
            target, basis = got[part] / scale, model[part] / scale
            size = np.abs(target).max()
            if term is not None:
                extra = term[part] / scale
                target, basis = (
                    v - least_squares(v, extra, axis=0) * extra for v in (target, basis)
                )
            a = float(least_squares(target, basis)) if np.abs(basis).max() > FIT_RTOL else 1.0
            if not np.all(np.abs(target - a * basis) <= FIT_RTOL * (abs(a) + size)):
                return None
            if term is not None and np.abs(a * basis).max() < FIT_RTOL * size:
                a = 0.0  # the term explains everything, and the rest is rounding
        return a

    def describe_factor(self, a: float) -> str:
        """A factor in words, with its usual cause."""
        sign = "-" if a < 0 else ""
        turned = "The sign is flipped, as between a log-likelihood and its loss." if a < 0 else ""
        for n in sorted({len(array) for array in self.function.arrays if array.ndim}, reverse=True):
            for size, name, cause in (
                (n, "N", "a sum over rows where the function takes their mean"),
                (1 / n, "1/N", "a mean over rows where the function takes their sum"),
            ):
                if n > 1 and is_close(abs(a), size):
                    return f"{sign}{name} times the true one (N = {n}): {cause}. {turned}".strip()
        return f"{a:.7g} times the true one. {turned}".strip()

    def further_factor(self, a: float) -> str:
        """A sentence on a factor that comes on top of another mistake."""
        return "" if is_close(a, 1) else f" Apart from that, it is {self.describe_factor(a)}"

    def ridge_term(self) -> np.ndarray:
        """What a ridge penalty adds at each probe, up to a factor."""
        if self.order == 2:
            return np.eye(self.x.shape[1]) + 0 * self.truth
        return self.x if self.order else np.square(self.x).sum(axis=1)

    def same_class(self) -> np.ndarray | None:
        """For a matrix of coefficients, the entries of the Hessian's within-class blocks."""
        if self.order < 2 or len(self.function.shape) != 2 or self.function.shape[0] < 2:
            return None
        classes = np.indices(self.function.shape)[0].ravel()
        return classes[:, None] == classes


def least_squares(v: np.ndarray, basis: np.ndarray, axis: int | None = None) -> np.ndarray:
    """Return the slope of v on `basis` through the origin, or 0 where the basis is all zero."""
    norm = np.sum(basis * basis, axis=axis)
    return np.sum(v * basis, axis=axis) / np.where(norm > 0, norm, 1)


def is_close(a: float, b: float) -> bool:
    """Whether a fitted factor is b."""
    return abs(a - b) <= 1e-6 * abs(b)
