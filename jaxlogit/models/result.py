"""`Fit`: a fitted model, as a thin set of calls into the layers below."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxlogit.core.model import Likelihood
from jaxlogit.data.checks import refuse_non_finite
from jaxlogit.data.dataset import Design
from jaxlogit.data.encoding import Encoding
from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.engine.predict import probabilities, scores_of
from jaxlogit.options import ModelOptions, check_number
from jaxlogit.solvers.loop import Trace
from jaxlogit.solvers.method import split_theta

INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. It is immutable, and its numbers are in the data's own units."""

    encoding: Encoding
    model: ModelOptions
    likelihood: Likelihood
    theta: np.ndarray  # (K, 1 + d), the intercept first; K is 1 if binary
    loglik: float
    n_rows: int
    n_dropped: int
    steps: int
    status: Status
    aliased: tuple[str, ...]
    separated: tuple[str, ...]
    trace: Trace | None = None
    _estimate: Estimate | None = field(default=None)  # holds the training rows

    def __post_init__(self) -> None:
        self.theta.flags.writeable = False

    @classmethod
    def of(cls, estimate: Estimate, keep_trace: bool = False) -> "Fit":
        problem, run = estimate.problem, estimate.run
        dataset = problem.dataset

        def named(chosen: np.ndarray) -> tuple[str, ...]:
            return tuple(
                dataset.encoding.terms[j - 1] if j else INTERCEPT for j in chosen.nonzero()[0]
            )

        return cls(
            encoding=dataset.encoding,
            model=problem.model,
            likelihood=problem.likelihood,
            theta=estimate.theta,
            loglik=estimate.loglik,
            n_rows=estimate.source.n_rows,
            n_dropped=dataset.n_dropped,
            steps=run.steps,
            status=estimate.status,
            aliased=named(estimate.aliased),
            separated=named(estimate.diverging.any(axis=0)),
            trace=run.trace if keep_trace else None,
            _estimate=estimate,
        )

    @property
    def coef(self) -> np.ndarray:
        """(d,), or (K, d) for three or more classes."""
        return split_theta(self.theta)[0]

    @property
    def intercept(self) -> Any:
        """A float, or (K,) for three or more classes; 0 where there is none."""
        return float(self.theta[0, 0]) if self.likelihood.is_binary else self.theta[:, 0]

    @property
    def terms(self) -> tuple[str, ...]:
        return self.encoding.terms

    @property
    def classes(self) -> np.ndarray:
        return self.encoding.classes.copy()

    @property
    def positive(self) -> Any:
        """The class whose probability a binary model describes."""
        return self.encoding.positive

    @property
    def reference(self) -> Any:
        return self.encoding.reference

    def predict_proba(self, data: Any, *, offset: Any = None) -> np.ndarray:
        """The probability of each class, in `classes` order: one row for each row of data."""
        return self.design_proba(self.encoding.design(data, offset=offset))

    def predict(self, data: Any, threshold: float = 0.5, *, offset: Any = None) -> np.ndarray:
        """The positive class where its probability exceeds `threshold`, or the likeliest class."""
        return self.decide(self.predict_proba(data, offset=offset), threshold)

    def design_proba(self, design: Design) -> np.ndarray:
        """`predict_proba` for rows already encoded. An incomplete row gets NaN."""
        with jax.enable_x64(True):
            scores = scores_of(design.X, self.theta, design.offset)
            if not np.isfinite(scores).all():
                refuse_non_finite(design.X, self.terms)
            proba = probabilities(self.likelihood, scores)
        if design.complete is not None:
            proba[~design.complete] = np.nan
        return proba[:, ::-1] if self._positive_index == 0 else proba

    def decide(self, proba: np.ndarray, threshold: float = 0.5) -> np.ndarray:
        """The labels for these probabilities. A row of NaN gets None."""
        check_number("threshold", threshold, most=1)
        if (positive := self._positive_index) is not None:
            chosen = np.where(proba[:, positive] > threshold, positive, 1 - positive)
        elif threshold != 0.5:
            raise ValueError("threshold is for two classes. With more, the likeliest is predicted.")
        else:
            chosen = proba.argmax(axis=1)
        labels, unknown = self.encoding.classes[chosen], np.isnan(proba[:, 0])
        return np.where(unknown, np.array(None), labels) if unknown.any() else labels

    @property
    def _positive_index(self) -> int | None:
        return int(self.encoding.classes[1] == self.positive) if self.likelihood.is_binary else None

    def __repr__(self) -> str:
        dropped = f" ({self.n_dropped:,} dropped)" if self.n_dropped else ""
        aliased = f", aliased {self.aliased}" if self.aliased else ""
        return (
            f"<Fit {self.status.value}: {len(self.classes)} classes, {len(self.terms)} terms, "
            f"{self.n_rows:,} rows{dropped}, loglik {self.loglik:.6g}{aliased}>"
        )
