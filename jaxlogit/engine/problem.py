"""From a Dataset and the model keywords to an Objective on the host."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import jax
import numpy as np

from jaxlogit.core.derivatives import Moments
from jaxlogit.core.layout import Layout
from jaxlogit.core.objective import Objective
from jaxlogit.core.penalty import Penalty
from jaxlogit.core.prior import TracedPrior
from jaxlogit.core.row_derivatives import GRADIENT
from jaxlogit.core.rows import Block
from jaxlogit.data.checks import ROW_COLUMNS, is_sparse, refuse_non_finite
from jaxlogit.data.dataset import Dataset
from jaxlogit.data.files.spill import SparseDiskArray
from jaxlogit.data.labels import as_list, preview
from jaxlogit.data.peers import Peers
from jaxlogit.data.penalty_factors import penalty_factors
from jaxlogit.data.shards import is_on_devices
from jaxlogit.engine.family import Family
from jaxlogit.engine.grouping import in_groups, padded_sizes
from jaxlogit.engine.sources.blocks import DesignBlock
from jaxlogit.engine.sources.cluster import ClusterSource
from jaxlogit.engine.sources.devices import DeviceSource, devices_for
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.groups import GroupBlock, GroupSource
from jaxlogit.engine.sources.source import RowValues, Source
from jaxlogit.errors import DataError, warn
from jaxlogit.options import ModelOptions

_SLICE_ROWS = 2**20
_EXTREME = 1e151  # a column's size, or its inverse, whose square sums leave float64's range


@dataclass(frozen=True)
class Problem:
    """The rows and the model: everything but the solver."""

    dataset: Dataset
    options: ModelOptions
    family: Family
    layout: Layout
    source: Source
    peers: Peers
    prior: TracedPrior | None = None
    _moments: list[Moments] = field(default_factory=list, repr=False)  # shared with its variants

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        options: ModelOptions,
        peers: Peers | None = None,
        like: "Problem | None" = None,
    ) -> "Problem":
        """Return the problem, with the likelihood and the prior of `like` if that is given.

        With the `peers` of a job, the Dataset is this process's share of the rows.
        """
        peers, n_rows, encoding = peers or Peers(), len(dataset.y), dataset.encoding
        mean_weight = _mean_sampling_weight(dataset, peers)
        dataset = dataset if n_rows else _one_row(dataset)
        weighted = dataset if n_rows else replace(dataset, counts=np.zeros(1))
        source = _source(dataset, partial(_row_values, weighted, mean_weight))
        if peers.gather is not None:
            source = ClusterSource.of(source, peers, n_rows)
        count = partial(class_sizes, source, len(encoding.classes))
        family = (
            like.family
            if like
            else Family.of(
                options.likelihood,
                len(encoding.classes),
                dataset.trials is not None,
                lambda likelihood: likelihood.starting_params(count),
            )
        )
        if dataset.grouping is None and (family.model.is_grouped or dataset.groups is not None):
            dataset = in_groups(dataset, family)
            assert dataset.grouping is not None
            positives = np.add.reduceat(dataset.y, dataset.grouping.starts, dtype=int)
            family = family.for_groups(padded_sizes(dataset.grouping.sizes), positives.max())
            source = _source(
                dataset, partial(_row_values, dataset, _mean_sampling_weight(dataset, peers))
            )
        model, has_cuts = family.model, family.properties.has_cuts
        if model.signature.outcome == "ordered" and not like:
            _require_order(dataset)
        layout = Layout(model.n_scores, source.n_columns + 1, model.n_params, has_cuts)
        prior = like.prior if like else options.prior and TracedPrior.of(options.prior, layout)
        source = source.located(centred=has_cuts or _has_intercept(dataset, family))
        problem = cls(dataset, options, family, layout, source, peers, prior)
        assert source.typical is not None
        sizes = source.typical.deviation
        if not ((sizes < _EXTREME) & ((sizes > 1 / _EXTREME) | (sizes == 0))).all():
            problem.refuse_unusable_columns()
        return problem

    @property
    def has_intercept(self) -> bool:
        return _has_intercept(self.dataset, self.family)

    @property
    def is_concave(self) -> bool:
        """Whether the log-likelihood, with any prior, is known to be concave."""
        return self.family.properties.is_concave and self.prior is None

    @property
    def is_classical(self) -> bool:
        """Whether only collinearity or separation can stand in the way of one maximum."""
        return self.family.is_classical and self.prior is None

    @property
    def start(self) -> np.ndarray:
        """The theta of zero coefficients and the parameters' starting values, in any frame."""
        return np.concatenate([np.zeros(self.layout.n_coefficients), self.family.start])

    @property
    def moments(self) -> Moments:
        """Of the columns in the data's own units."""
        if not self._moments:
            self.refuse_unusable_columns()
        return self._moments[0]

    def moments_in(self, frame: Frame) -> Moments:
        return self.moments._replace(mean=self.moments.mean - np.append(0, frame.centre))

    def uncentred(self) -> Source:
        """Return the rows for solvers whose updates must be those of the data's own coordinates."""
        return self.source.reframed(Frame(np.zeros(self.source.n_columns)))

    def objective(self) -> Objective[Source]:
        penalty = self.penalty(self.options.penalty)
        return Objective(self.family.model, self.source, penalty, self.prior)

    def as_init(self, theta: np.ndarray) -> tuple[object, ...]:
        """Return a theta in the data's units as a value of the `init` keyword."""
        return *self.layout.for_users(theta), self.family.model.named_params(
            self.layout.params(theta)
        )

    def varied(self, **settings: float) -> "Problem":
        """Return the problem with another `penalty`, `l1_ratio` or hyperparameter."""
        hyper = {
            name: settings.pop(name)
            for name in list(settings)
            if name not in ("penalty", "l1_ratio")
        }
        family = self.family.with_hyper(hyper) if hyper else self.family
        options = replace(
            self.options,
            penalty=settings.get("penalty", self.options.penalty),
            l1_ratio=settings.get("l1_ratio", self.options.l1_ratio),
        )
        return replace(self, options=options, family=family)

    def penalty(
        self, strength: float, l1_ratio: float | None = None, standardize: bool = True
    ) -> Penalty:
        """Return the model's penalty at this strength; without `standardize`, reading no rows."""
        l1_ratio = self.options.l1_ratio if l1_ratio is None else l1_ratio
        scale: float | np.ndarray = 1.0
        if strength > 0 and standardize and self.options.standardize:
            mean, variance = self.moments
            # A constant column that the intercept covers is held at zero by any penalty.
            idle = (variance == 0) & (self.dataset.encoding.intercept | (mean == 0))
            scale = np.where(idle, 1, np.sqrt(variance))
        return Penalty.of(
            self.layout,
            float(strength),
            float(l1_ratio) if l1_ratio > 0 and strength > 0 else None,
            self._factor,
            scale=scale,
            intercept=self.has_intercept,
            shift_invariant=self.family.properties.is_shift_invariant,
            reference=self._reference,
            has_prior=None if self.prior is None else self._has_prior,
        )

    def refuse_unusable_columns(self) -> None:
        """Raise a DataError for a cell that is not finite, or a column in extreme units."""
        if self._moments:
            return
        assert self.source.typical is not None
        centre, terms = self.source.typical.median, self.dataset.encoding.terms
        is_centred = self.source.frame.centre is centre
        sums = (self.source if is_centred else self.source.reframed(Frame(centre))).sum(
            Moments.sums
        )
        mean, square = sums / sums[0, 0]
        if not np.isfinite(mean).all():
            refuse_non_finite(self.dataset.X, terms)
            self.peers.share(None)  # raises if another process has refused
        is_tiny = (square < _EXTREME**-2) & (mean != 0) & (abs(mean) < 10 / _EXTREME)
        is_extreme = ~(square < _EXTREME**2) | (sums[1] > 1e307) | is_tiny
        if is_extreme[1:].any():
            raise DataError(
                f"The values of {terms[is_extreme[1:].argmax()]!r} differ by over 1e151 or by "
                "under 1e-151, so their squares do not fit in float64. Rescale that column."
            )
        if self.family.properties.is_conditional:  # which sees no difference between groups
            sums, centre = self.source.sum(_within_groups), 0 * centre
        found = Moments.of_sums(sums)
        self._moments.append(found._replace(mean=found.mean + np.append(0, centre)))

    @property
    def _reference(self) -> int:
        """The score that an unpenalised shift-invariant fit holds at zero."""
        encoding = self.dataset.encoding
        return (
            0 if len(encoding.classes) == 2 else as_list(encoding.classes).index(encoding.reference)
        )

    @cached_property
    def _has_prior(self) -> np.ndarray:
        """The columns that the prior depends on, as its gradient at a few points shows."""
        assert self.prior is not None
        points = np.random.default_rng(0).normal(size=self.layout.size) * [[0], [0.01], [1], [100]]
        value, gradient, _ = self.prior.derivatives(points, GRADIENT)
        if not np.isfinite(value[0] + gradient[0].sum()):
            raise ValueError(
                "The prior or its gradient is not finite where all coefficients are 0. It must be "
                "a smooth log density on all real numbers."
            )
        return (self.layout.coefficients(gradient) != 0).any((0, 1))

    @cached_property
    def _factor(self) -> np.ndarray:
        factor, d = np.ones(self.layout.width), self.source.n_columns
        factor[0] = 0
        if (given := self.options.penalty_factor) is not None:
            if isinstance(given, Mapping):
                given = penalty_factors(given, self.dataset.encoding)
            problem = f"penalty_factor must hold {d} finite numbers of at least 0, one per term."
            try:
                given = np.asarray(given, np.float64)
            except (TypeError, ValueError):
                raise ValueError(problem) from None
            if given.shape != (d,) or not (np.isfinite(given) & (given >= 0)).all():
                raise ValueError(problem)
            factor[1:] = given
        return factor


def class_sizes(source: Source, n_classes: int) -> np.ndarray:
    """Return each class's total weight; of two, the positive one is last."""

    def sizes(block: DesignBlock) -> np.ndarray:
        if n_classes == 2:
            return np.array([block.weight @ (1 - block.y), block.weight @ block.y])
        return np.bincount(block.y, block.weight, n_classes)

    return source.without_columns().total(sizes)


def _has_intercept(dataset: Dataset, family: Family) -> bool:
    has_no_level = family.model.signature.outcome == "ordered" or family.properties.is_conditional
    return dataset.encoding.intercept and not has_no_level


def _within_groups(block: Block) -> np.ndarray:
    """Return `Moments.sums` of the columns' deviations from their groups' means."""
    assert isinstance(block, GroupBlock)
    design = block.design - (block.totals(block.design.T) / block.sizes.repeat(block.sizes)).T
    design[:, 0] = 1
    return Moments.sums(replace(block, design=design))


def _require_order(dataset: Dataset) -> None:
    names, target = as_list(dataset.encoding.classes), dataset.encoding.target or ""
    name = target if target.isidentifier() else "y"
    if len(names) == 2 or not isinstance(names[0], str | bytes) or dataset.order == "ranked":
        return
    if dataset.order is None:
        raise DataError(
            f"The target's classes are text with no order: {preview(names)}. List them from lowest "
            f"to highest, as in C({name}, levels=[...]) ~ x, or make the target a "
            "pd.Categorical(values, categories=[...], ordered=True)."
        )
    if dataset.order == "categorical" and names == sorted(names):
        warn(
            f"The target's categories are not marked as ordered, and are alphabetical: "
            f"{preview(names)}. If that is their true order, mark it with ordered=True."
        )


def _source(dataset: Dataset, values: Callable[[int, int], RowValues]) -> Source:
    X, frame = dataset.X, Frame(np.zeros(dataset.X.shape[1]))
    if (grouping := dataset.grouping) is not None:
        return GroupSource(
            X, values, frame, starts=grouping.starts, given_dtype=grouping.given.X.dtype
        )
    if is_sparse(X) or isinstance(X, SparseDiskArray):
        from jaxlogit.engine.sources.sparse import SparseSource

        return SparseSource(X, values, frame)
    X = np.asarray(X) if isinstance(X, jax.Array) and not is_on_devices(X) else X
    if devices := devices_for(X):
        return DeviceSource.of(X, values, frame, devices)
    return Source(X, values, frame, streamed=dataset.streamed)


def _one_row(empty: Dataset) -> Dataset:
    """Return a row that gives the sums of an empty share their shapes."""
    zeros = {name: np.zeros(1) for name in ROW_COLUMNS if getattr(empty, name) is not None}
    X, y = np.zeros((1, empty.X.shape[1])), np.zeros(1, empty.y.dtype)
    return replace(empty, X=X, y=y, **zeros)  # type: ignore[arg-type]


def _row_values(dataset: Dataset, mean_weight: float, start: int, stop: int) -> RowValues:
    weight = None if dataset.weights is None else dataset.weights[start:stop] / mean_weight
    for column in (dataset.counts, dataset.trials):
        if column is not None:
            weight = column[start:stop] if weight is None else weight * column[start:stop]
    offset = None if dataset.offset is None else dataset.offset[start:stop]
    return RowValues(dataset.y[start:stop], weight, offset)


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
