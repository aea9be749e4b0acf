"""What a change of the design does to the probabilities, summed over a block of rows.

A change is (n, m, d) for m effects, in the data's units, or (1, m, d) if all rows share it.
"""

from typing import NamedTuple

import numpy as np

from jaxlogit.core.rows import Block, scores
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.predict import Response
from jaxlogit.engine.sources.blocks import DesignBlock
from jaxlogit.inference import rows
from jaxlogit.inference.estimability import Span
from jaxlogit.inference.limits import Limit


class Sums(NamedTuple):
    """Of m effects on C probabilities. The last three are counts, of which only 0 matters."""

    effect: np.ndarray  # (m, C)
    jacobian: np.ndarray  # (m, C, S, p), in the source's frame: see `Layout.among_inputs`
    inestimable: np.ndarray  # (m,): it needs rows outside the span of the design
    no_limit: np.ndarray  # (m,): under separation, it is infinite or has several limits
    uncertain: np.ndarray  # (m,): it involves probabilities that separation has not made 0 or 1


class Effects:
    """The weighted sums of effects, with their derivatives in theta."""

    def __init__(self, estimate: Estimate) -> None:
        layout, theta = estimate.layout, estimate.run.point.theta
        self.estimate, self.response = estimate, Response(estimate.problem.family)
        self.coefficients, self.params = layout.coefficients(theta), layout.params(theta)
        self.diverging = layout.columns_in(estimate.diverging != 0)[1:]
        self.span, self.limit = Span.of(estimate), Limit.of(estimate)

    def derivatives(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities' slopes in the scores (C, K, n), and their own (C, K, S, n)."""
        K = len(self.coefficients)
        _, first, second = self.response(
            scores(block, self.coefficients), self.params, block.weight, 2
        )
        return first[:, :K], second

    def column_slopes(self, units: np.ndarray) -> Sums:
        """Return the slopes along (m, d) over all rows. They all come from the same two sums."""
        source, S = self.estimate.source, self.estimate.objective.model.n_inputs

        def response_sums(block: Block) -> tuple[np.ndarray, np.ndarray]:
            first, second = self.derivatives(block)
            return first.sum(-1), block.weighted_sum(second)

        add = source.total if source.compiles_each_shape else source.sum
        first, second = add(
            response_sums, width=len(self.response.labels) * len(self.coefficients) * S
        )
        moves = self._in_frame(units)
        rates = moves @ self.coefficients.T
        jacobian = np.einsum("cksp,jk->jcsp", second, rates)
        jacobian[:, :, : first.shape[1]] += np.einsum("ck,jp->jckp", first, moves)
        inestimable = np.zeros(len(units))
        if self.span is not None:
            assert source.typical is not None
            spread = source.typical.deviation
            steps = self._in_frame(units * np.where(spread > 0, spread, 1))
            inestimable += self.span.excludes(steps[:, 1:], intercept=0)
        limits = self._without_limit(units[None])
        if self.limit is not None:
            limits = rows.total(source, lambda block, _: self._slope_limits(block, units[None]))
        return Sums(rates @ first.T, jacobian, inestimable, *limits)

    def slopes(
        self,
        block: DesignBlock,
        derivatives: tuple[np.ndarray, np.ndarray],
        rates: np.ndarray,
        steps: np.ndarray,
    ) -> Sums:
        """Return the slopes along changes per unit. `steps`, (n,), are the variable's scale."""
        (first, second), moves = derivatives, self._in_frame(rates)
        shifts = (moves @ self.coefficients.T).transpose(1, 2, 0)
        effects = np.einsum("ckn,mkn->mcn", first, shifts)
        by_inputs = np.einsum("cksn,mkn->mcsn", second, shifts)
        return Sums(
            effects.sum(-1),
            _jacobian(block, by_inputs, first[None], moves),
            self._inestimable(block, moves, steps[:, None, None]),
            *self._slope_limits(block, rates),
        )

    def jumps(self, block: DesignBlock, changes: np.ndarray, made: np.ndarray | int = 0) -> Sums:
        """Return the effects of whole changes. `made`, (n, m), is 1 where a row has one already."""
        moves, n, m = self._in_frame(changes), len(block.y), changes.shape[1]
        K, done = len(self.coefficients), np.broadcast_to(made, (n, m)).T * 1.0
        shifts = (moves @ self.coefficients.T).transpose(2, 1, 0)
        base, weight = scores(block, self.coefficients)[:, None], np.tile(block.weight, m)

        def at(share: np.ndarray) -> list[np.ndarray]:
            found = self.response((base + share * shifts).reshape(K, -1), self.params, weight, 1)
            return [np.moveaxis(each.reshape(*each.shape[:-1], m, n), -2, 0) for each in found]

        (low, low_slope), (high, high_slope), share = at(-done), at(1 - done), done[:, None, None]
        by_moves = ((1 - share) * high_slope + share * low_slope)[:, :, :K]
        return Sums(
            (high - low).sum(-1),
            _jacobian(block, high_slope - low_slope, by_moves, moves),
            self._inestimable(block, moves),
            *self._jump_limits(block, changes, done),
        )

    def _inestimable(
        self, block: DesignBlock, moves: np.ndarray, steps: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """Count the rows that lie outside the span, and the moves that would take them out."""
        if self.span is None:
            return np.zeros(moves.shape[1])
        used, moves = block.weight > 0, moves * steps
        moves = moves[used] if len(moves) > 1 else moves
        leaves = self.span.excludes(moves.reshape(-1, moves.shape[2])[:, 1:], intercept=0)
        outside = self.span.excludes(block.design[used, 1:])
        return 1.0 * leaves.reshape(moves.shape[:2]).sum(0) + outside.sum()

    def _slope_limits(self, block: DesignBlock, rates: np.ndarray) -> np.ndarray:
        """Return `no_limit` and `uncertain`. A slope vanishes where a probability is 0 or 1."""
        if (limit := self.limit) is None:
            return self._without_limit(rates)
        used, counts = block.weight > 0, np.zeros((2, rates.shape[1]))
        design, moves = block.design[used], self._in_frame(rates[used] if len(rates) > 1 else rates)
        finite = limit.finite_margins(design)
        for j, move in enumerate(moves.transpose(1, 0, 2)):
            counts[0, j] = (finite & limit.moves_margins(design, move)).sum()
            counts[1, j] = (finite.any(1) & move.any(1)).sum()
        return counts

    def _jump_limits(self, block: DesignBlock, changes: np.ndarray, done: np.ndarray) -> np.ndarray:
        """Return `no_limit` and `uncertain`, from the rows before and after each change."""
        if (limit := self.limit) is None:
            return self._without_limit(changes)
        counts = np.zeros((2, len(done)))
        for j, move in enumerate(self._in_frame(changes).transpose(1, 0, 2)):
            for share in (-done[j], 1 - done[j]):
                design = (block.design + share[:, None] * move)[block.weight > 0]
                is_open = not limit.determines(design, self.coefficients)
                counts[:, j] += is_open, limit.finite_margins(design).sum()
        return counts

    def _without_limit(self, changes: np.ndarray) -> np.ndarray:
        """Return those two where no limit is known: any change of a diverging term has none."""
        diverges = changes[..., self.diverging].any((0, 2))
        return np.stack([diverges, np.ones_like(diverges, float)])

    def _in_frame(self, changes: np.ndarray) -> np.ndarray:
        """Return changes (..., d) in the source's frame, and with the intercept's column."""
        basis = self.estimate.source.frame.basis
        changes = changes if basis is None else np.tensordot(changes, basis, 1)
        return np.insert(changes, 0, 0.0, axis=-1)


def _jacobian(
    block: DesignBlock, by_inputs: np.ndarray, by_moves: np.ndarray, moves: np.ndarray
) -> np.ndarray:
    """Apply the chain rule to each row's derivatives in its inputs, and in the shift of them."""
    jacobian = block.weighted_sum(by_inputs)
    by_moves = by_moves if len(moves) > 1 else by_moves.sum(-1, keepdims=True)
    jacobian[:, :, : by_moves.shape[2]] += by_moves @ moves.transpose(1, 0, 2)[:, None]
    return jacobian
