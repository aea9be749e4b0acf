"""A design's non-zeros. A category has one in each row, however many levels it has."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from scipy import sparse


class Entries(NamedTuple):
    """Some columns, as m values for each of n rows and the column that each lies in."""

    values: np.ndarray  # (m, n)
    columns: np.ndarray  # (m, n), or (m, 1) if all rows agree
    width: int

    @classmethod
    def of_numbers(cls, numbers: np.ndarray) -> "Entries":
        values = np.atleast_2d(numbers.T).astype(float, copy=False)
        return cls(values, np.arange(len(values))[:, None], len(values))

    @classmethod
    def of_levels(cls, codes: np.ndarray, n_levels: int, baseline: int | None) -> "Entries":
        """Return an indicator for each level but the baseline, whose rows hold a 0."""
        if baseline is None:
            return cls(np.ones((1, len(codes))), codes[None], n_levels)
        columns = np.maximum(codes - (codes >= baseline), 0)
        return cls(1.0 * (codes != baseline)[None], columns[None], n_levels - 1)

    def times(self, other: "Entries") -> "Entries":
        """Return each of these columns times each of the other's, with these varying fastest."""
        with np.errstate(over="ignore", invalid="ignore"):  # the fit names a term that overflows
            values = np.concatenate(other.values[:, None] * self.values)
        columns = np.concatenate(other.columns[:, None] * self.width + self.columns)
        return Entries(values, columns, self.width * other.width)


def as_dense(blocks: Iterable[Entries], shape: tuple[int, int]) -> np.ndarray:
    """Return the blocks side by side, column-major."""
    design, start = np.zeros(shape[::-1]), 0
    for values, columns, width in blocks:
        if len(values) == width:
            design[start : start + width] = values
        elif width:
            design[start + columns, np.arange(shape[0])] = values
        start += width
    return design.T


def as_sparse(blocks: Iterable[Entries], shape: tuple[int, int], count: int) -> "sparse.csr_array":
    """Return the blocks side by side. They have `count` entries in each row."""
    from scipy import sparse

    kind = sparse.get_index_dtype(maxval=max(shape[0] * count, shape[1]))
    data, indices = np.zeros((shape[0], count)), np.zeros((shape[0], count), kind)
    start = at = 0
    for values, columns, width in blocks:
        if width:
            data.T[at : at + len(values)] = values
            indices.T[at : at + len(values)] = start + columns
        start, at = start + width, at + len(values)
    starts = count * np.arange(shape[0] + 1, dtype=kind)
    design = sparse.csr_array((data.ravel(), indices.ravel(), starts), shape)
    design.eliminate_zeros()
    return design
