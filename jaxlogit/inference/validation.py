"""How well a model will predict new rows, judged from its training rows alone.

The bootstrap subtracts the optimism: how much better a refit does on its own resample than on the
original rows (Efron, 1983; Harrell, Lee and Mark, 1996). Folds score each row by a fit without it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from jaxlogit.engine import progress, tuning
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.folds import counts_of, held_out, scoring_weights
from jaxlogit.engine.predict import scores_of
from jaxlogit.errors import warn
from jaxlogit.inference import layout, metrics
from jaxlogit.inference.calibration import Predicted, calibration_slopes
from jaxlogit.inference.information import to_data
from jaxlogit.inference.resampling import Sampler, refitted, remedy, require_estimate
from jaxlogit.inference.response import Response
from jaxlogit.inference.table import Table
from jaxlogit.options import check_number

METRICS = ("auc", "brier", "log_loss", "calibration_slope")
_MOST_CELLS = 2**28  # of all refits' coefficients
_SCOPE = (
    "Only the coefficients are refitted. Any choice of terms, knots or penalty that was made on "
    "these rows is not corrected for."
)


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Table):
    """What `Fit.validate` returns: a `Table` of each metric's apparent and corrected values.

    Attributes
    ----------
    n_left_out : int
        The refits that were separated or collinear, or did not converge.
    """

    n_left_out: int

    @property
    def apparent(self) -> dict[str, float]:
        """Each metric on the training rows."""
        return dict(zip(METRICS, self.columns["apparent"].tolist(), strict=True))

    @property
    def corrected(self) -> dict[str, float]:
        """Each metric as it is expected on new rows."""
        return dict(zip(METRICS, self.columns["corrected"].tolist(), strict=True))


def validate(
    estimate: Estimate, bootstrap: int | None, folds: object, seed: int, cluster: object
) -> Validation:
    """Call under `host_settings`, with one of `bootstrap` and `folds`."""
    check_number("seed", seed, whole=True)
    require_estimate(estimate, "validate")
    judge = _Judge(estimate)
    (apparent,) = _metrics([judge.sample(judge.proba(estimate.run.point.theta), judge.counts)])
    if bootstrap is None:
        corrected, usable = _cross_validated(judge, folds, seed)
        method = f"Cross-validation in {len(usable):,} folds"
    else:
        most = _MOST_CELLS // estimate.layout.size
        check_number("bootstrap", bootstrap, least=2, most=most, whole=True)
        sampler = Sampler(estimate, cluster)
        optimism, usable = _optimism(judge, sampler, bootstrap, seed)
        corrected = apparent - optimism
        method = f"Bootstrap validation; {usable.sum():,} resamples of {sampler}"
    notes = []
    if n_left_out := int((~usable).sum()):
        notes.append(_left_out(estimate, usable))
        warn(notes[0])
    if np.isnan(corrected).any():
        notes.append(
            "A blank metric is undefined for some refit, as a slope is for constant predictions."
        )
    numbers = {"apparent": apparent, "optimism": apparent - corrected, "corrected": corrected}
    heading = layout.heading(estimate, method)
    return Validation(heading, {"metric": METRICS, **numbers}, np.nan, (*notes, _SCOPE), n_left_out)


class _Judge:
    """Refits on so many copies of each row, and scores as `evaluate` does."""

    def __init__(self, estimate: Estimate) -> None:
        self.estimate, self.dataset = estimate, estimate.problem.dataset
        self.counts = counts_of(self.dataset)
        self.response = Response(estimate.problem.family, every_class=True)

    def refits(
        self, copies: Callable[[int], np.ndarray], count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each refit's theta, and whether it is usable."""
        weight = self.estimate.source.values(0, len(self.counts)).filled()[1]
        each = weight / np.maximum(self.counts, 1)

        def weights(fits: np.ndarray) -> np.ndarray:
            return np.array([copies(index) for index in fits.tolist()]) * each

        thetas, converged, regular = refitted(self.estimate, weights, count, "validate")
        if not (usable := converged & regular).any():
            raise ValueError(_left_out(self.estimate, usable))
        return thetas, usable

    def proba(self, theta: np.ndarray) -> np.ndarray:
        """Return all rows' probabilities, (n, classes), for a theta of the fit's frame."""
        layout, theta = self.estimate.layout, to_data(self.estimate, theta)
        scores = scores_of(self.dataset.X, layout.coefficients(theta), self.dataset.offset)
        return self.response(np.where(self.counts > 0, scores.T, 0), layout.params(theta))[0].T

    def sample(self, proba: np.ndarray, copies: np.ndarray) -> Predicted:
        return proba, self.dataset.without_class_weight().y, scoring_weights(self.dataset, copies)


def _optimism(
    judge: _Judge, sampler: Sampler, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    def copies(index: int) -> np.ndarray:
        """Drawn again when it is scored, so that all resamples need not be held."""
        times = sampler.times(np.random.default_rng([seed, index]), 1)[0]
        return times if sampler.clusters is None else times * judge.counts

    def samples(fits: np.ndarray) -> Iterator[Predicted]:
        progress.note(f"scoring, {fits[0] / count:.0%}")
        for index in fits.tolist():
            proba = judge.proba(thetas[index])
            yield from (judge.sample(proba, each) for each in (copies(index), judge.counts))

    thetas, usable = judge.refits(copies, count)
    cells = 16 * len(judge.counts) * len(judge.response.labels) * usable.sum()
    batches = np.array_split(
        usable.nonzero()[0], min(cells // tuning.BATCH_CELLS + 1, usable.sum())
    )
    found = np.concatenate([_metrics(list(samples(fits))) for fits in batches])
    return (found[::2] - found[1::2]).mean(0), usable


def _cross_validated(judge: _Judge, folds: object, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the metrics of all held-out predictions together, and the usable folds."""
    held = [(x.nonzero()[0], x[x > 0]) for _, x in held_out(judge.dataset, folds, seed)]

    def copies(index: int) -> np.ndarray:
        return np.bincount(*held[index], len(judge.counts))

    thetas, usable = judge.refits(lambda index: judge.counts - copies(index), len(held))
    parts = [
        [each[held[j][0]] for each in judge.sample(judge.proba(thetas[j]), copies(j))]
        for j in usable.nonzero()[0].tolist()
    ]
    proba, y, weights = map(np.concatenate, zip(*parts, strict=True))
    return _metrics([(proba, y, weights)])[0], usable


def _metrics(samples: list[Predicted]) -> np.ndarray:
    scores = [[getattr(metrics, name)(*each) for name in METRICS[:-1]] for each in samples]
    return np.column_stack([scores, calibration_slopes(samples)])


def _left_out(estimate: Estimate, usable: np.ndarray) -> str:
    return (
        f"Of {len(usable):,} refits, {(~usable).sum():,} were separated or collinear, or did not "
        "converge. They are left out, so the correction is too small. Merge rare levels, or fit "
        f"with {remedy(estimate)}."
    )
