"""From rows with group labels, in any order, to the groups that a likelihood is given."""

from typing import NoReturn

import numpy as np

from jaxlogit.core.rows import typical_deviation
from jaxlogit.data.checks import is_sparse, refuse_non_finite
from jaxlogit.data.dataset import Dataset, Grouping, row_column
from jaxlogit.data.labels import factorize, missing_labels
from jaxlogit.engine import tuning
from jaxlogit.engine.family import Family
from jaxlogit.engine.sources.groups import highest_rows
from jaxlogit.errors import DataError

MOST_IN_A_GROUP = 2**16  # rows; a gradient holds about 3 kB for each
_MOST_NEW_CELLS = 2**28  # that repeating counted rows, or filling in sparse ones, may take
# What groups are padded to: a coarse size, which many data sets share, or else a fine one.
_COARSE = 8 ** np.arange(1, 5)
_FINE = np.unique(np.r_[5, 7, 2 ** np.arange(1, 17), 3 * 2 ** np.arange(15)])


def in_groups(dataset: Dataset, family: Family) -> Dataset:
    """Return the rows group by group, the smallest first, with each counted row repeated.

    A conditional likelihood learns nothing from a group with one outcome, which is left out. It
    sees only differences within a group, so each row becomes its difference from one of them.
    """
    _check(dataset, family)
    labels, is_conditional = dataset.groups, family.properties.is_conditional
    is_known = ~missing_labels(labels)
    copies = is_known * (1 if dataset.counts is None else dataset.counts)
    copies = copies if dataset.weights is None else copies * (dataset.weights > 0)
    rows = np.flatnonzero(copies)
    names, codes = factorize(labels[rows], "groups")
    sizes, positives = (np.bincount(codes, x[rows]) for x in (copies, copies * dataset.y))
    is_used = (positives > 0) & (positives < sizes) if is_conditional else sizes > 0
    _check_sizes(dataset, family, names[is_used], sizes[is_used], positives[is_used])

    used = np.flatnonzero(is_used)[np.argsort(sizes[is_used], kind="stable")]
    places = np.zeros(len(names), int)
    places[used] = np.arange(len(used))
    rows, places = rows[is_used[codes]], places[codes[is_used[codes]]]
    rows = rows[np.argsort(places, kind="stable")]
    rows, sizes = rows.repeat(copies[rows].astype(int)), sizes[used].astype(int)
    starts = sizes.cumsum() - sizes
    grouping = Grouping(dataset, rows, starts, int((~is_used).sum()))

    X = dataset.X[rows].toarray() if is_sparse(dataset.X) else np.asarray(dataset.X)[rows]
    X, y = X.astype(np.float64, copy=False), dataset.y[rows]
    weights, offset = (x if x is None else x[rows] for x in (dataset.weights, dataset.offset))
    if weights is not None:
        require_constant(grouping, weights, "weights", "A weight is that of a whole group.")
    if not np.isfinite(X.sum()):
        refuse_non_finite(dataset.X, dataset.encoding.terms)
    if is_conditional:
        references = _smallest_rows(X, starts)
        grouping = grouping._replace(references=references)
        _subtract(X, X[references], sizes)
        offset = None if offset is None else offset - offset[references].repeat(sizes)
    n_dropped = dataset.n_dropped + int((~is_known).sum())
    return Dataset(
        X, y, dataset.encoding, None, weights, None, offset, n_dropped=n_dropped, grouping=grouping
    )


def padded_sizes(sizes: np.ndarray) -> tuple[int, ...]:
    """Return a few sizes that hold all groups. Each compiles, so it must spare much padding."""
    fine, counts = np.unique(_FINE[np.searchsorted(_FINE, sizes)], return_counts=True)
    chosen: list[int] = []
    for size, count in zip(fine[::-1].tolist(), counts[::-1].tolist(), strict=True):
        options = [*chosen[-1:], *_COARSE[size <= _COARSE][:1].tolist(), size]
        chosen.append(next(x for x in options if count * (x - size) <= tuning.PADDING_CELLS))
    return tuple(sorted(set(chosen)))


def group_values(dataset: Dataset, value: object, name: str) -> np.ndarray:
    """Return `row_column`, for labels such as folds that must not split a group."""
    values = row_column(dataset, value, name)
    if dataset.grouping is not None:
        require_constant(dataset.grouping, values, name, "They must take whole groups.")
    return values


def require_constant(grouping: Grouping, values: np.ndarray, name: str, remedy: str) -> None:
    if (differs := values != values[grouping.starts].repeat(grouping.sizes)).any():
        (label,) = grouping.given.groups[grouping.rows[[differs.argmax()]]].tolist()
        raise DataError(f"The values of {name} differ within the group {label!r}. {remedy}")


def _smallest_rows(X: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return each group's row nearest to zero. Subtracting an outlier would blur the others."""
    typical = typical_deviation(X[:: len(X) // 64 + 1])
    return highest_rows(-(abs(X) @ (1 / np.where(typical > 0, typical, 1))), starts)


def _subtract(X: np.ndarray, references: np.ndarray, sizes: np.ndarray) -> None:
    """Subtract each group's row. A column in which only rounding error is left becomes zero."""
    X -= references.repeat(sizes, axis=0)
    rounding = 4 * np.finfo(np.float64).eps * abs(references)
    doubtful = np.flatnonzero((abs(X[:: len(X) // 64 + 1]) <= rounding.max(0)).all(0))
    is_noise = (abs(X[:, doubtful]) <= rounding[:, doubtful].repeat(sizes, axis=0)).all(0)
    X[:, doubtful[is_noise]] = 0


def _check(dataset: Dataset, family: Family) -> None:
    if not family.model.is_grouped:
        raise ValueError(
            'groups needs likelihood="conditional", or a jl.Likelihood whose outcome is "group". '
            "For errors that allow for groups, pass cluster= to the summary."
        )
    if dataset.groups is None:
        raise ValueError(
            f"The likelihood {family.likelihood.name!r} needs groups=, an array or a column that "
            "labels each row's matched set or choice."
        )
    if dataset.encoding.class_weights is not None:
        raise ValueError("class_weight does not apply to groups. Leave it out.")


def _check_sizes(
    dataset: Dataset, family: Family, names: np.ndarray, sizes: np.ndarray, positives: np.ndarray
) -> None:
    def refuse(place: np.intp, fault: str) -> NoReturn:
        raise DataError(f"The group {names[[place]].tolist()[0]!r} has {fault}")

    if not len(sizes):
        raise DataError(
            "No group has both outcomes, so there is nothing to compare within one. Check that "
            "groups labels the matched sets, and not the single rows."
        )
    if sizes.max() > MOST_IN_A_GROUP:
        refuse(
            sizes.argmax(),
            f"{sizes.max():,.0f} rows, and the limit is {MOST_IN_A_GROUP:,}. Groups that large can "
            "each have an intercept: write C(group) in a formula, and leave out groups=.",
        )
    if family.properties.needs_one_positive and positives.max() > 1:
        refuse(
            positives.argmax(),
            f"{positives.max():,.0f} positive rows, but the likelihood {family.likelihood.name!r} "
            'is written for one. likelihood="conditional" takes any number.',
        )
    cells = sizes.sum() * dataset.X.shape[1]
    if cells > _MOST_NEW_CELLS and (is_sparse(dataset.X) or sizes.sum() > len(dataset.y)):
        raise DataError(
            f"Groups are held as dense rows, one for each count. These would take {cells:,.0f} "
            f"cells, and the limit is {_MOST_NEW_CELLS:,}."
        )
