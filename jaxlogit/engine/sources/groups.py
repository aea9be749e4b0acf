"""Rows in groups, for a likelihood that takes a whole group at once.

A group's rows are adjacent and share one weight, and no block splits it. Its loss, and its gradient
in the likelihood's parameters, are booked to its first row. So sums over rows stay as they are, and
only a Hessian or a product of gradients needs to know of the groups.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import jax
import numpy as np

from jaxlogit.core.derivatives import SymmetricBlocks
from jaxlogit.core.row_derivatives import Request, RowTerms, as_requested
from jaxlogit.core.row_model import PADDING, GroupModel, RowModel
from jaxlogit.core.rows import Rows, Summable, scores
from jaxlogit.engine import tuning
from jaxlogit.engine.sources.blocks import DesignBlock, design_of
from jaxlogit.engine.sources.compiled_group import group_terms
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import RowValues, Source, Typical


@dataclass(slots=True)
class GroupBlock(DesignBlock):
    """Whole groups, by rising size."""

    starts: np.ndarray  # each group's first row

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts, append=len(self.y))

    def row_terms(
        self, model: RowModel, request: Request, scores: np.ndarray, params: np.ndarray
    ) -> RowTerms:
        """A row has no Hessian of its own. What stands in for it will do for a preconditioner."""
        assert isinstance(model, GroupModel)
        *fits, _, n = scores.shape
        loss, gradient = np.zeros((*fits, n)), np.zeros((*fits, model.n_inputs, n))
        for rows, labels in self.padded(model):
            inputs, is_real = _inputs(scores, params, rows, labels), labels != PADDING
            found = group_terms(model, inputs, np.tile(labels, inputs.shape[1] // rows.shape[1]))
            slopes = found.gradient.reshape(len(inputs), *fits, -1).swapaxes(0, -2)
            loss[..., rows[0]] = found.loss.reshape(*fits, -1)
            gradient[..., 0, rows[is_real]] = slopes[..., : len(rows), :][..., is_real]
            gradient[..., 1:, rows[0]] = slopes[..., len(rows) :, :]
        gradient = _weighted(gradient, self.weight[..., None, :])
        rough = abs(gradient[..., :1, None, :]) / 2
        curvature = as_requested(model, request, rough) if request.hessian else None
        return RowTerms(
            _weighted(loss, self.weight) if request.value else None, gradient, curvature
        )

    def hessian(self, model: GroupModel, scores: np.ndarray, params: np.ndarray) -> SymmetricBlocks:
        """Return Σ Jᵀ H J, for each group's Hessian H and the Jacobian J of its inputs."""
        p, Q = self.design.shape[1], len(params)
        total = np.zeros((p + Q, p + Q))
        for rows, labels in self.padded(model):
            inputs, size = _inputs(scores, params, rows, labels), len(rows)
            jacobian = np.zeros((rows.shape[1], size + Q, p + Q))
            jacobian[:, :size, :p], jacobian[:, size:, p:] = self.design[rows.T], np.eye(Q)
            jacobian[:, :size][labels.T == PADDING] = 0
            # H itself takes a product for each row of the group, and H J one for each column.
            is_small = size < p
            tangents = (
                np.eye(size + Q)[..., None].repeat(len(jacobian), 2) if is_small else jacobian.T
            )
            each = np.stack([group_terms(model, inputs, labels, t).product for t in tangents])
            products = np.ascontiguousarray(_weighted(each, self.weight[rows[0]]).T)
            products = products @ jacobian if is_small else products
            total += jacobian.reshape(-1, p + Q).T @ products.reshape(-1, p + Q)
        return _in_blocks((total + total.T) / 2, p)

    def outer_products(self, slopes: np.ndarray) -> SymmetricBlocks:
        """Return the summed outer products of the groups' gradients, from slopes (S, n)."""
        totals = np.add.reduceat(np.hstack([slopes[:1].T * self.design, slopes[1:].T]), self.starts)
        return _in_blocks(totals.T @ totals, self.design.shape[1])

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Return for each row the sum of values (..., n) over its group."""
        return np.add.reduceat(values, self.starts, axis=-1).repeat(self.sizes, axis=-1)

    def pairs(self, ranking: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positive and the negative row of the pairs that bound all others' margins.

        Each positive row is paired with its group's highest negative one, and each negative row
        with the lowest positive one. Any other pair's margin is a combination of three of these.
        """
        is_positive, sizes = self.y > 0, self.sizes
        highest = highest_rows(np.where(is_positive, -np.inf, ranking), self.starts).repeat(sizes)
        lowest = highest_rows(np.where(is_positive, -ranking, -np.inf), self.starts).repeat(sizes)
        rows = np.arange(len(self.y))
        is_new = rows != highest
        return np.where(is_positive, rows, lowest)[is_new], np.where(is_positive, highest, rows)[
            is_new
        ]

    def differences(self, positive: np.ndarray, negative: np.ndarray) -> DesignBlock:
        """Return binary rows, all positive, whose scores are these pairs' margins."""
        offset = None if self.offset is None else self.offset[positive] - self.offset[negative]
        design = self.design[positive] - self.design[negative]
        design[:, 0] = 1
        return DesignBlock(self.y[positive], self.weight[..., positive], offset, design)

    def padded(self, model: GroupModel) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows and labels, (size, groups), of the groups that each size must hold."""
        sizes, padded = self.sizes, model.signature.group_sizes
        ends = np.searchsorted(sizes, (0, *padded), side="right")
        for size, (first, last) in zip(padded, pairwise(ends), strict=True):
            if first < last:
                places = np.arange(size)[:, None]
                is_real = places < sizes[first:last]
                rows = self.starts[first:last] + places * is_real
                yield rows, np.where(is_real, self.y[rows], PADDING)


@dataclass(frozen=True, kw_only=True)
class GroupSource(Source):
    """Groups by rising size, in memory."""

    starts: np.ndarray  # each group's first row
    given_dtype: np.dtype  # of the columns that X was made from
    streamed: bool = True

    @property
    def n_units(self) -> int:
        return len(self.starts)

    @property
    def dtype(self) -> np.dtype:
        return self.given_dtype

    @property
    def costs(self) -> tuple[float, float]:
        size = self.n_rows / self.n_units
        return 0.2 * self.n_columns + 100, 100 * min(self.n_columns, size)

    def without_columns(self) -> "GroupSource":
        none = np.zeros(0)
        X, typical = np.empty((self.n_rows, 0)), Typical(none, none)
        return replace(self, X=X, frame=Frame(none), typical=typical, _copy={})

    def sample(self, stride: int, single: bool = True) -> Self:
        sizes = np.diff(self.starts, append=self.n_rows)
        rows = np.flatnonzero((np.arange(len(sizes)) % stride == 0).repeat(sizes))
        values = jax.tree.map(lambda x: x[..., rows], self.values(0, self.n_rows))
        starts = sizes[::stride].cumsum() - sizes[::stride]
        return replace(
            self, X=self.dense(0, self.n_rows)[rows], values=values.part, starts=starts, _copy={}
        )

    def locally(self, change: Callable[[Source], Summable]) -> Summable:
        return self

    def whole(self) -> Rows:
        raise ValueError(
            "A sweep with a named solver runs in a compiled loop, which cannot take groups. "
            "Leave out solver."
        )

    def differences(self, coefficients: np.ndarray, with_offset: bool) -> Source:
        """Return the binary rows of the `pairs` that these coefficients, (p,), rank."""

        def part(block: DesignBlock) -> tuple[np.ndarray, RowValues]:
            assert isinstance(block, GroupBlock)
            ranking = scores(block, coefficients) if with_offset else block.product(coefficients)
            pairs = block.differences(*block.pairs(ranking))
            return pairs.design, RowValues(pairs.y, pairs.weight, pairs.offset)

        design, values = jax.tree.map(lambda *x: np.concatenate(x), *self.collect(part))
        return Source.of_design(design, values, self.spread())

    def _spans(self, width: int) -> list[tuple[int, int]]:
        return self._whole_groups(super()._spans(width + tuning.GROUP_WIDTH))

    def _whole_groups(self, spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
        edges = np.append(self.starts, self.n_rows)
        stops = np.unique(edges[np.searchsorted(edges, [stop for _, stop in spans])])
        return list(pairwise([0, *stops.tolist()]))

    def _can_view(self, X: np.ndarray) -> bool:
        return False

    def _block(self, start: int, stop: int) -> GroupBlock:
        block = super()._block(start, stop)
        assert isinstance(block, DesignBlock)
        return self._grouped(block.design, start, stop)

    def _dense_blocks(self, width: int) -> Iterator[DesignBlock]:
        for start, stop in self._whole_groups(self._dense_spans(width)):
            yield self._grouped(
                design_of(self.dense(start, stop), self.frame, np.float64), start, stop
            )

    def _grouped(self, design: np.ndarray, start: int, stop: int) -> GroupBlock:
        first, last = np.searchsorted(self.starts, (start, stop))
        return GroupBlock(
            *self.values(start, stop).filled(), design, self.starts[first:last] - start
        )


def highest_rows(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the index of each group's first largest value."""
    largest = np.maximum.reduceat(values, starts).repeat(np.diff(starts, append=len(values)))
    return np.minimum.reduceat(
        np.where(values < largest, len(values), np.arange(len(values))), starts
    )


def _inputs(
    scores: np.ndarray, params: np.ndarray, rows: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the inputs of every fit's groups, as (S, fits * groups). Padding scores 0."""
    own = np.where(labels == PADDING, 0, scores[..., 0, rows])
    shared = np.broadcast_to(params[..., None], (*params.shape, rows.shape[1]))
    inputs = np.concatenate([own, shared], axis=-2).swapaxes(0, -2)
    return inputs.reshape(len(inputs), -1)


def _weighted(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A group without weight may hold anything, and zero times NaN is NaN."""
    return values * weight if weight.all() else np.where(weight != 0, values, 0) * weight


def _in_blocks(matrix: np.ndarray, p: int) -> SymmetricBlocks:
    return SymmetricBlocks(matrix[None, :p, :p], matrix[p:] if len(matrix) > p else None)
