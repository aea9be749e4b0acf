"""The training rows' mean probabilities and slopes under scenarios, with their Jacobians."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlogit.engine import tuning
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.sources.blocks import design_of, times
from jaxlogit.engine.sources.frame import Frame
from jaxlogit.engine.sources.source import add
from jaxlogit.engine.threads import check_abandoned, in_shares
from jaxlogit.inference.columns import Columns, Setting, Subgroups
from jaxlogit.inference.estimability import Span
from jaxlogit.inference.limits import Limit
from jaxlogit.inference.response import Response
from jaxlogit.inference.scenarios import Designs, Extension, Reader, Scenario

_MOST_SCENARIOS, _MOST_CELLS = 128, 2**22  # in one pass; and in its sums

Masks = tuple[ArrayLike, ArrayLike, ArrayLike]  # the last three of `Means`, by row


class Means(NamedTuple):
    """Of m quantities, in G subgroups, for C classes. The last four are (m, G, 1) masks."""

    value: np.ndarray  # (m, G, C)
    jacobian: np.ndarray  # (m, G, C, size), in the frame of the fit's rows
    undefined: np.ndarray  # a term has no value in some row
    inestimable: np.ndarray  # it needs rows outside the span of the design
    no_limit: np.ndarray  # under separation, it is infinite or has several limits
    uncertain: np.ndarray  # it involves probabilities that separation has not made 0 or 1


class Tile(NamedTuple):
    """Some rows with weight, subgroup by subgroup."""

    extended: np.ndarray  # (n, q), with 0 where a column is undefined
    gaps: np.ndarray | None  # where it is
    offset: np.ndarray | float
    read: Reader


class Averages:
    """Weighted means over the training rows. Call its methods under `host_settings`."""

    def __init__(self, estimate: Estimate, columns: Columns, subgroups: Subgroups) -> None:
        layout, theta, source = estimate.layout, estimate.run.point.theta, estimate.source
        self.layout, self.source, self.columns, self.codes = (
            layout,
            source,
            columns,
            subgroups.codes,
        )
        self.response, self.params = Response(estimate.problem.family), layout.params(theta)
        # Scenarios act on the terms, so the frame's basis is moved to the coefficients.
        self.basis, self.coefficients = source.frame.basis, layout.coefficients(theta).copy()
        if self.basis is not None:
            self.coefficients[:, 1:] = self.coefficients[:, 1:] @ self.basis.T
        self.diverging = layout.columns_in(estimate.diverging != 0)
        self.span, self.limit = Span.of(estimate), Limit.of(estimate)
        self.C, self.S = len(self.response.labels), layout.n_scores + layout.n_params
        self.G = len(subgroups.labels)
        self.weights = (
            columns.weight.sum(keepdims=True)
            if self.codes is None
            else np.bincount(self.codes, columns.weight)
        )

    def batches(self, count: int, are_slopes: bool = False) -> list[slice]:
        """Divide quantities among passes, so that memory does not grow with their number."""
        size = max(_MOST_CELLS // (self.G * self.C * self.S * self.layout.width), 1)
        size = size if are_slopes else min(size, _MOST_SCENARIOS)
        return [slice(start, start + size) for start in range(0, count, size)]

    def probabilities(self, scenarios: Sequence[Scenario]) -> Means:
        """Return the mean probabilities in each scenario."""
        extension, m, K = Extension(self.columns), len(scenarios), self.layout.n_scores
        designs = extension.designs(scenarios)
        coefficients = designs.on_extended(self.coefficients, extension.n_columns).swapaxes(0, 1)
        coefficients = np.nan_to_num(coefficients, posinf=0, neginf=0)

        def part(tile: Tile) -> tuple[list[np.ndarray], list[np.ndarray]]:
            scores = times(coefficients, tile.extended.T)
            if np.ndim(tile.offset):
                scores += tile.offset
            flags = self._flags(designs, tile, partial(self._check_rows, scores=scores))
            found = self.response.summands(scores.reshape(K, -1), self.params)
            values, slopes = (each.reshape(*each.shape[:-1], m, -1) for each in found)
            return [values, *flags], [slopes]

        values, *flags, slopes = self._means(extension, part, m * self.response.width)
        value, sums = self.response.from_means(
            np.moveaxis(values, 0, -1), np.moveaxis(slopes, 0, -2)
        )
        jacobian = designs.on_columns(sums.transpose(2, 3, 0, 1, 4))
        return self._finished(designs, extension.centre, value.transpose(1, 2, 0), jacobian, flags)

    def slopes(self, setting: Setting, names: Sequence[str]) -> Means:
        """Return the probabilities' mean derivatives in some numbers, with others set."""
        extension, K = Extension(self.columns), self.layout.n_scores
        base = extension.designs([Scenario.of(setting)])
        rates = extension.designs([Scenario.of(setting, along=name) for name in names])
        q, used = extension.n_columns, np.unique(rates.sources)
        coefficients, moves = (x.on_extended(self.coefficients, q) for x in (base, rates))
        base_is_defined = np.isfinite(coefficients).all()

        def part(tile: Tile) -> tuple[list[np.ndarray], list[np.ndarray]]:
            scores = coefficients[0] @ tile.extended.T + tile.offset
            shared = self._flags(base, tile, partial(self._check_rows, scores=scores[:, None]))

            def check(index: int, moves: np.ndarray) -> Masks:
                x = np.asarray(
                    setting[name] if (name := names[index]) in setting else tile.read(name)
                )
                design = self._in_frame(base.build(0, tile.extended))
                return self._check_slope(design, moves, extension.scale(name, x))

            flags = self._flags(rates, tile, check)
            for own, others in zip(flags, shared, strict=True):
                own[:3] |= others[:3]
            _, first, second = self.response(scores, self.params, order=2)
            return flags, [first[:, :K], second[..., None, :] * tile.extended.T[used]]

        *flags, first, second = self._means(extension, part, self.C * K * self.S * len(used))
        value = np.tensordot(moves, first, ([1, 2], [2, 3]))
        curved = np.tensordot(moves[..., used], second, ([1, 2], [2, 4]))
        jacobian = base.on_columns(curved[None])[0]
        jacobian[..., :K, :] += rates.on_columns(np.broadcast_to(first, (len(names), *first.shape)))
        means = self._finished(rates, 0, value, jacobian, flags)
        return means._replace(undefined=means.undefined | ~base_is_defined)

    def _means(
        self,
        extension: Extension,
        function: Callable[[Tile], tuple[list[np.ndarray], list[np.ndarray]]],
        width: int,
    ) -> list[np.ndarray]:
        """Return each subgroup's means of some values (..., n), and of others times the columns.

        `function` gives both lists for a tile, and holds `width` numbers for each row.
        """
        n, size = (
            self.source.n_rows,
            max(tuning.CACHE_CELLS // max(width, extension.n_columns), 256),
        )

        def share(starts: Iterable[int]) -> list[np.ndarray]:
            totals: list[np.ndarray] = []
            for start in starts:
                check_abandoned()
                tile, weight, codes = self._tile(extension, start, min(start + size, n))
                if not len(weight):
                    continue
                plain, by_column = function(tile)
                weighted = tile.extended if (weight == 1).all() else tile.extended * weight[:, None]
                pairs = [(x, weight[:, None]) for x in plain] + [(x, weighted) for x in by_column]
                totals = totals or [np.zeros((self.G, *x.shape[:-1], y.shape[1])) for x, y in pairs]
                edges = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
                for rows in map(slice, edges[:-1], edges[1:]):
                    for total, (values, columns) in zip(totals, pairs, strict=True):
                        total[codes[rows.start]] += times(values[..., rows], columns[rows])
            return [x[..., 0] if j < len(plain) else x for j, x in enumerate(totals)]

        starts = range(0, n, size)
        shares = in_shares(share, starts) if n * width > tuning.CHUNK_CELLS else [share(starts)]
        return [(total.T / self.weights).T for total in add(filter(None, shares))]

    def _tile(
        self, extension: Extension, start: int, stop: int
    ) -> tuple[Tile, np.ndarray, np.ndarray]:
        """Return the rows that have weight, with their weights and their subgroups' codes."""
        _, weight, offset = self.source.values(start, stop).filled()
        X, rows = self.source.dense(start, stop), np.flatnonzero(weight)
        codes = np.zeros(len(weight), int) if self.codes is None else self.codes[start:stop]
        if self.codes is not None or len(rows) < len(weight):
            rows = rows[np.argsort(codes[rows], kind="stable")]
            X, weight, codes = X[rows], weight[rows], codes[rows]
        read = partial(self.columns.in_rows, rows=start + rows, X=X)
        design = design_of(X, Frame(self.source.frame.centre), np.float64, temporary=True)
        extended, gaps = extension.extended(design, read), None
        if not np.isfinite(extended[:, design.shape[1] :]).all():
            extended[gaps := ~np.isfinite(extended)] = 0
        return Tile(extended, gaps, 0.0 if offset is None else offset[rows], read), weight, codes

    def _flags(
        self,
        designs: Designs,
        tile: Tile,
        check: Callable[[int, np.ndarray], Masks],
    ) -> list[np.ndarray]:
        """Return the masks of `Means` by row, (4, m, n), unless no row can have any."""
        is_regular = self.span is None and self.limit is None
        if is_regular and tile.extended.shape[1] == self.layout.width:
            return []
        flags = np.zeros((4, len(designs.sources), len(tile.extended)), bool)
        for index, sources in enumerate(designs.sources):
            if tile.gaps is not None:
                flags[0, index] = tile.gaps[:, sources].any(1)
            if not is_regular and np.isfinite(design := designs.build(index, tile.extended)).all():
                flags[1, index], flags[2, index], flags[3, index] = check(
                    index, self._in_frame(design)
                )
        return [flags]

    def _check_rows(self, index: int, design: np.ndarray, scores: np.ndarray) -> Masks:
        """Check a scenario's rows, and move its scores (K, m, n) to their limits."""
        outside = 0 if self.span is None else self.span.excludes(design[:, 1:])
        if self.limit is None:
            return outside, 0, 0
        limiting = self.limit.scores(design, scores[:, index].T)
        scores[:, index] = np.nan_to_num(limiting.T)
        return outside, np.isnan(limiting[:, 0]), self.limit.finite_margins(design).any(1)

    def _check_slope(self, design: np.ndarray, moves: np.ndarray, scale: np.ndarray) -> Masks:
        """Check the moves of a design. A slope vanishes where a probability is 0 or 1."""
        steps = moves[:, 1:] * scale[..., None]
        leaves = 0 if self.span is None else self.span.excludes(steps, intercept=0)
        if self.limit is None:
            return leaves, 0, 0
        finite = self.limit.finite_margins(design)
        is_infinite = (finite & self.limit.moves_margins(design, moves)).any(1)
        return leaves, is_infinite, finite.any(1) & moves.any(1)

    def _finished(
        self,
        designs: Designs,
        centre: np.ndarray | int,
        value: np.ndarray,
        jacobian: np.ndarray,
        flags: list[np.ndarray],
    ) -> Means:
        """Return the Means, from a Jacobian (m, G, C, S, p) and any flags' means, (G, 4, m)."""
        masks = flags[0].transpose(1, 2, 0) > 0 if flags else np.zeros((4, *value.shape[:2]), bool)
        masks[0] |= ~np.isfinite(designs.scales + designs.constants).all(1, keepdims=True)
        if self.limit is None:  # then nothing is known of a new value in a diverging column
            is_new = (designs.sources != np.arange(self.layout.width)) | (designs.constants != 0)
            is_used = (designs.scales != 0) | (designs.constants + centre != 0)
            masks[2], masks[3] = (is_new & is_used & self.diverging).any(1, keepdims=True), True
        jacobian = self._in_frame(jacobian).reshape(*value.shape, -1)
        return Means(value, jacobian[..., self.layout.among_inputs()], *masks[..., None])

    def _in_frame(self, rows: np.ndarray) -> np.ndarray:
        """Return centred rows, (..., p), on the frame's basis."""
        if self.basis is None:
            return rows
        return np.concatenate([rows[..., :1], times(rows[..., 1:], self.basis)], axis=-1)
