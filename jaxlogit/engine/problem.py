"""From a Dataset and the model keywords to an Objective on the host."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxlogit.core.derivatives import Moments
from jaxlogit.core.model import Likelihood
from jaxlogit.core.objective import Objective, Penalty
from jaxlogit.data.checks import ROW_COLUMNS, is_sparse, refuse_non_finite
from jaxlogit.data.dataset import Dataset
from jaxlogit.data.peers import Peers
from jaxlogit.data.shards import is_on_devices
from jaxlogit.engine.sources.cluster import ClusterSource
from jaxlogit.engine.sources.devices import DeviceSource, devices_for
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import Columns, Source
from jaxlogit.engine.sources.wide import WIDE_COLUMNS, WideSource
from jaxlogit.options import ModelOptions

_SLICE_ROWS = 2**20


@dataclass(frozen=True)
class Problem:
    """The rows and the model: everything but the penalty's strength and the solver."""

    dataset: Dataset
    model: ModelOptions
    likelihood: Likelihood
    source: Source
    peers: Peers

    @classmethod
    def of(cls, dataset: Dataset, model: ModelOptions, peers: Peers | None = None) -> "Problem":
        """With the `peers` of a job, the Dataset is this process's share of the rows."""
        likelihood, peers = likelihood_for(model.likelihood, dataset), peers or Peers()
        mean_weight, n_rows = _mean_sampling_weight(dataset, peers), len(dataset.y)
        dataset = dataset if n_rows else _one_row(dataset)
        weighed = dataset if n_rows else replace(dataset, counts=np.zeros(1))
        source = _source(dataset, partial(_columns, weighed, likelihood, mean_weight))
        if peers.gather is not None:
            source = ClusterSource.of(source, peers, n_rows)
        if dataset.encoding.intercept:
            source = source.reframed(Frame(source.typical_row()))
        return cls(dataset, model, likelihood, source, peers)

    @property
    def shape(self) -> tuple[int, int]:
        """Of theta."""
        return self.likelihood.n_scores, self.source.n_columns + 1

    @cached_property
    def reference(self) -> int:
        """The row of theta that an unpenalised multinomial fit holds at zero."""
        encoding = self.dataset.encoding
        return 0 if self.likelihood.is_binary else list(encoding.classes).index(encoding.reference)

    @cached_property
    def moments(self) -> Moments:
        """Of the columns in the data's own units."""
        centre = self.source.typical_row()
        with np.errstate(all="ignore"):
            mean, variance = Moments.of(self.source.reframed(Frame(centre)))
        if not np.isfinite(mean).all():
            self.refuse_non_finite()
        return Moments(mean + np.append(0, centre), variance)

    def moments_in(self, frame: Frame) -> Moments:
        return self.moments._replace(mean=self.moments.mean - np.append(0, frame.centre))

    def uncentred(self) -> Source:
        """For solvers whose updates must be those of the data's own coordinates."""
        return self.source.reframed(Frame(np.zeros(self.source.n_columns)))

    def objective(self) -> Objective:
        return Objective(self.likelihood, self.source, self.penalty(self.model.penalty))

    def penalty(self, strength: float, l1_ratio: float | None = None) -> Penalty:
        """The model's penalty at this strength."""
        l1_ratio = self.model.l1_ratio if l1_ratio is None else l1_ratio
        intercept = self.dataset.encoding.intercept
        scale: float | np.ndarray = 1.0
        if strength > 0 and self.model.standardize:
            mean, variance = self.moments
            # A constant column that the intercept covers is held at zero by any penalty.
            idle = (variance == 0) & (intercept | (mean == 0))
            scale = np.where(idle, 1, np.sqrt(variance))
        return Penalty.of(
            float(strength),
            float(l1_ratio) if l1_ratio > 0 and strength > 0 else None,
            self._factor,
            scale,
            self.likelihood.n_scores,
            intercept,
            self.reference,
        )

    def refuse_non_finite(self) -> None:
        refuse_non_finite(self.dataset.X, self.dataset.encoding.terms)
        self.peers.share(None)  # raises if another process has refused

    @cached_property
    def _factor(self) -> np.ndarray:
        factor, d = np.ones(self.shape[1]), self.source.n_columns
        factor[0] = 0
        if (given := self.model.penalty_factor) is not None:
            problem = f"penalty_factor must hold {d} finite numbers of at least 0, one per term."
            try:
                given = np.asarray(given, np.float64)
            except (TypeError, ValueError):
                raise ValueError(problem) from None
            if given.shape != (d,) or not (np.isfinite(given) & (given >= 0)).all():
                raise ValueError(problem)
            factor[1:] = given
        return factor


def likelihood_for(choice: Any, dataset: Dataset) -> Likelihood:
    n_classes = len(dataset.encoding.classes)
    if n_classes > 2:
        if choice not in (None, "multinomial"):
            name = "A row function" if callable(choice) else f"likelihood={choice!r}"
            raise ValueError(f"{name} is for two classes, but the target has {n_classes}.")
        return Likelihood.named("multinomial", n_classes)
    likelihood = Likelihood.named("zero_one" if choice in (None, "multinomial") else choice)
    return likelihood if dataset.trials is None else replace(likelihood, grouped=True)


def _source(dataset: Dataset, columns: Callable[[int, int], Columns]) -> Source:
    X, frame = dataset.X, Frame(np.zeros(dataset.X.shape[1]))
    if is_sparse(X):
        from jaxlogit.engine.sources.sparse import SparseSource

        return SparseSource(X, columns, frame)
    X = np.asarray(X) if isinstance(X, jax.Array) and not is_on_devices(X) else X
    if devices := devices_for(X):
        return DeviceSource.of(X, columns, frame, devices)
    is_wide = X.shape[1] >= WIDE_COLUMNS and jax.default_backend() == "cpu"
    return (WideSource if is_wide else Source)(X, columns, frame, streamed=dataset.streamed)


def _one_row(empty: Dataset) -> Dataset:
    """A row that gives the sums of an empty share their shapes."""
    zeros = {name: np.zeros(1) for name in ROW_COLUMNS if getattr(empty, name) is not None}
    X, y = np.zeros((1, empty.X.shape[1])), np.zeros(1, empty.y.dtype)
    return replace(empty, X=X, y=y, **zeros)  # type: ignore[arg-type]


def _columns(
    dataset: Dataset, likelihood: Likelihood, mean_weight: float, start: int, stop: int
) -> Columns:
    y, weight = dataset.y[start:stop], None
    if likelihood.negative_label == -1 and not likelihood.grouped:
        y = 2 * y.astype(np.int8) - 1
    if dataset.weights is not None:
        weight = dataset.weights[start:stop] / mean_weight
    for column in (dataset.counts, dataset.trials):
        if column is not None:
            weight = column[start:stop] if weight is None else weight * column[start:stop]
    return y, weight, None if dataset.offset is None else dataset.offset[start:stop]


def _mean_sampling_weight(dataset: Dataset, peers: Peers) -> float:
    """Sampling weights are scaled to average 1, so that their own scale changes nothing."""
    if dataset.weights is None:
        return 1.0
    weight = count = 0.0
    for start in range(0, len(dataset.y), _SLICE_ROWS):
        weights = dataset.weights[start : start + _SLICE_ROWS]
        counts = 1 if dataset.counts is None else dataset.counts[start : start + _SLICE_ROWS]
        weight, count = weight + np.sum(weights * counts), count + np.sum((weights > 0) * counts)
    weight, count = np.sum(peers.share([float(weight), float(count)]), axis=0)
    return weight / count
