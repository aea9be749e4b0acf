"""Predictions for groups: each row's chance of being the positive one, if there is just one."""

from dataclasses import replace

import numpy as np

from jaxlogit.core.row_model import PADDING, GroupModel
from jaxlogit.data.checks import is_sparse
from jaxlogit.data.design import Design
from jaxlogit.data.labels import factorize
from jaxlogit.engine import tuning
from jaxlogit.engine.family import Family
from jaxlogit.engine.grouping import padded_sizes
from jaxlogit.engine.predict import require_probabilities
from jaxlogit.engine.sources.compiled_group import group_terms
from jaxlogit.engine.sources.groups import highest_rows
from jaxlogit.errors import DataError

_MOST_FOR_OWN = 4096  # rows in a group, whose function is called once for each of them


class NewGroups:
    """The complete rows of a design, group by group."""

    def __init__(self, design: Design) -> None:
        assert design.groups is not None
        self.n_rows = len(design.groups)
        rows = (
            np.arange(self.n_rows) if design.complete is None else np.flatnonzero(design.complete)
        )
        codes = factorize(design.groups[rows], "groups")[1]
        self.rows, self.sizes = rows[np.argsort(codes, kind="stable")], np.bincount(codes)
        self.starts = self.sizes.cumsum() - self.sizes

    def from_leaders(self, design: Design, scores: np.ndarray) -> Design:
        """Return each row's difference from the one with the highest score in its group."""
        leaders = np.arange(self.n_rows)
        leaders[self.rows] = self.rows[self._highest(scores[self.rows])]
        X = design.X if is_sparse(design.X) else np.asarray(design.X)
        X = X if X.dtype.kind == "f" else X.astype(np.float64)
        offset = None if design.offset is None else design.offset - design.offset[leaders]
        return replace(design, X=X - X[leaders], offset=offset)

    def probabilities(self, family: Family, scores: np.ndarray, params: np.ndarray) -> np.ndarray:
        """Return the other rows' share and each row's own, (n, 2); NaN if any score in it is."""
        require_probabilities(family)
        logs, proba = scores[self.rows], np.full((self.n_rows, 2), np.nan)
        if not len(logs):
            return proba
        if not family.properties.is_logistic:
            logs = self._as_the_positive(family, logs, params)
        leaders = self._highest(logs)
        is_leader = leaders == np.arange(len(logs))
        odds = np.exp(logs - logs[leaders])
        # Summed without the leader, so that a share near 1 leaves the others their digits.
        rest = np.add.reduceat(np.where(is_leader, 0 * odds, odds), self.starts).repeat(self.sizes)
        proba[self.rows] = np.stack([1 - odds + rest, odds], axis=1) / (1 + rest[:, None])
        return proba

    def _highest(self, values: np.ndarray) -> np.ndarray:
        return highest_rows(values, self.starts).repeat(self.sizes)

    def _as_the_positive(
        self, family: Family, scores: np.ndarray, params: np.ndarray
    ) -> np.ndarray:
        """Return, for each row, its group's log-likelihood if that row alone is positive."""
        if self.sizes.max() > _MOST_FOR_OWN:
            raise DataError(
                f"A group has {self.sizes.max():,} rows, and the limit for predicting with a "
                f"likelihood of your own is {_MOST_FOR_OWN:,}."
            )
        padded = padded_sizes(self.sizes)
        model, logs = family.for_groups(padded, 1).model, np.empty(len(scores))
        assert isinstance(model, GroupModel)
        starts, sizes = self.starts.repeat(self.sizes), self.sizes.repeat(self.sizes)
        for index, size in enumerate(padded):
            rows, places = (
                np.flatnonzero(np.searchsorted(padded, sizes) == index),
                np.arange(size)[:, None],
            )
            for some in np.array_split(rows, len(rows) * size // tuning.CHUNK_CELLS + 1):
                is_real = places < sizes[some]
                members = starts[some] + places * is_real
                shared = np.broadcast_to(params[:, None], (len(params), len(some)))
                inputs = np.concatenate([np.where(is_real, scores[members], 0), shared])
                logs[some] = -group_terms(
                    model, inputs, np.where(is_real, members == some, PADDING)
                ).loss
        return logs
