"""An experiment's data: named, read or drawn; then split, and scaled by the training rows."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from jaxlogit.data.checks import ROW_COLUMNS, dense
from jaxlogit.data.dataset import Dataset
from jaxlogit.data.labels import factorize, missing_labels
from jaxlogit.data.load import load, load_held_out
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions, OrderedDataOptions
from jaxlogit.runner.generators import Generator, drawn, gaussian
from jaxlogit.runner.schema import Data, Gaussian
from jaxlogit.runner.truth import Truth, rescaled, true_values


@dataclass(frozen=True)
class SampleRows:
    """Some rows: as `fit` takes them, and encoded."""

    data: Any
    target: Any
    keywords: dict[str, Any]
    dataset: Dataset

    @classmethod
    def of(cls, data: Any, target: Any, keywords: dict[str, Any], is_ordered: bool) -> "SampleRows":
        options = (OrderedDataOptions if is_ordered else DataOptions)(**keywords)
        with load(data, target, options, stream=False) as dataset:
            return cls(data, target, keywords, dataset)

    @property
    def labels(self) -> Any:
        """The outcome of each row that is used, as `fit` takes it."""
        dataset, encoding = self.dataset.without_class_weight(), self.dataset.encoding
        flipped = encoding.positive is not None and encoding.positive == encoding.classes[0]
        y = 1 - dataset.y if flipped else dataset.y
        if dataset.trials is not None:
            return y if encoding.has_shares else np.round(y * dataset.trials)
        labels = encoding.classes[y.astype(int)]
        is_sorted = list(encoding.classes) == sorted(encoding.classes)
        if is_sorted and dataset.order is None:
            return labels
        return pd.Categorical(labels, encoding.classes, ordered=dataset.order == "ranked")

    @property
    def rows(self) -> Any:
        """The rows that are used, as `predict_proba` takes them."""
        return self.dataset.X if self.dataset.table is None else self.dataset.table


@dataclass(frozen=True, eq=False)
class Sample:
    """One data set. A metric reads `X`, `y`, `X_test`, `y_test`, `truth` and `seed`."""

    seed: int
    train: SampleRows
    test: SampleRows | None
    truth: Truth | None
    whole: Dataset  # before splitting and scaling
    training_rows: np.ndarray

    @property
    def X(self) -> Any:
        return self.train.rows

    @property
    def y(self) -> np.ndarray:
        return np.asarray(self.train.labels)

    @property
    def X_test(self) -> Any:
        return self.test and self.test.rows

    @property
    def y_test(self) -> np.ndarray | None:
        return None if self.test is None else np.asarray(self.test.labels)

    @cached_property
    def sha256(self) -> str:
        """Of the numbers that are fitted, so it is the same for a CSV file and its Parquet twin."""
        digest = hashlib.sha256()
        for name in ("X", "y", *ROW_COLUMNS):
            if (values := getattr(self.whole, name)) is not None:
                digest.update(np.ascontiguousarray(values, np.float64).data)
        if self.whole.groups is not None:
            digest.update(_group_codes(self.whole).data)
        return hashlib.sha256(digest.digest()).hexdigest()

    def sizes(self) -> dict[str, int]:
        return {
            "rows": len(self.training_rows),
            "held_out": len(self.whole.y) - len(self.training_rows),
            "dropped": self.whole.n_dropped,
            "terms": len(self.whole.encoding.terms),
            "classes": len(self.whole.encoding.classes),
        }


def make_sample(
    data: Data, seed: int, generator: Generator | None = None, is_ordered: bool = False
) -> Sample:
    """Read or draw the data. `seed` matters only to a simulation."""
    own_seed = seed if data.is_simulation else data.seed or 0
    truth, keywords = None, data.keywords(DataOptions)
    if data.generator:
        draw = generator or partial(gaussian, Gaussian(**data.settings))
        X, y, given = drawn(draw, own_seed, data.target)
        whole = SampleRows.of(X, y, keywords, is_ordered)
        truth = true_values(given, whole.dataset.encoding.terms)
        if truth is not None and generator is None and whole.dataset.encoding.positive == 0:
            truth = {term: -value for term, value in truth.items()}
    else:
        whole = SampleRows.of(
            data.file or _named(data.name), data.target or "target", keywords, is_ordered
        )
    train, test, rows = whole, None, np.arange(len(whole.dataset.y))
    if data.holdout:
        rows, others = _split(whole.dataset, data.holdout, own_seed)
        train = SampleRows.of(*_take(whole, rows), keywords, is_ordered)
        held_out = _take(whole, others)
        try:
            labelled = load_held_out(train.dataset.encoding, *held_out)
        except DataError as error:
            remedy = "" if data.is_simulation else " Or change data.seed."
            raise DataError(f"Among the held-out rows: {error}{remedy}") from error
        groups = data.groups and whole.dataset.groups[others]
        test = SampleRows(*held_out, {}, replace(labelled, groups=groups))
    if data.scale:
        centre, spread = _moments(train.dataset)
        train, test = _scaled(train, centre, spread), test and _scaled(test, centre, spread)
        encoding = train.dataset.encoding
        kept = {"intercept": encoding.intercept, "class_weight": data.class_weight}
        role = "reference" if encoding.positive is None else "positive"
        kept[role] = None if is_ordered and role == "reference" else getattr(encoding, role)
        train = SampleRows.of(train.data, train.target, train.keywords | kept, is_ordered)
        truth = truth and rescaled(truth, encoding.terms, centre, spread)
    return Sample(seed, train, test, truth, whole.dataset, rows)


def row_weights(dataset: Dataset) -> np.ndarray:
    columns = (dataset.counts, dataset.weights, dataset.trials)
    return np.prod([np.ones(len(dataset.y)), *(c for c in columns if c is not None)], axis=0)


def _named(name: Any) -> pd.DataFrame:
    from sklearn import datasets

    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame
    return frame.rename(columns=lambda column: column.removesuffix(" (cm)").replace(" ", "_"))


def _split(dataset: Dataset, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class gives the same share of its rows, and keeps one for training. Groups go whole."""
    y = dataset.y if dataset.trials is None else np.zeros(len(dataset.y))
    codes, units = np.arange(len(y)), "rows"
    if dataset.groups is not None:
        codes, units = _group_codes(dataset), "groups"
        y = np.zeros(codes.max() + 1)
    rng, held = np.random.default_rng([seed, 1]), np.zeros(len(y), bool)
    for label in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == label))
        held[rows[: min(round(share * len(rows)), len(rows) - 1)]] = True
    if not held.any():
        raise DataError(f"holdout = {share} of {len(y)} {units} holds out none. Raise it.")
    return np.flatnonzero(~held[codes]), np.flatnonzero(held[codes])


def _group_codes(dataset: Dataset) -> np.ndarray:
    """Return each row's group as a number, or -1 where its label is missing."""
    codes, is_known = np.full(len(dataset.y), -1), ~missing_labels(dataset.groups)
    codes[is_known] = factorize(dataset.groups[is_known], "groups")[1]
    return codes


def _take(part: SampleRows, rows: np.ndarray) -> tuple[Any, Any]:
    table, kept, target = part.dataset.table, part.dataset.kept, part.target
    given = rows if kept is None else np.flatnonzero(kept)[rows]
    data = part.data[given] if table is None else table.iloc[rows]
    return data, target if isinstance(target, str) else target[given]


def _moments(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    X, weights = np.asarray(dense(dataset.X), np.float64), row_weights(dataset)
    first = X[weights.argmax()]  # from here, a constant column is exactly 0
    centre = first + np.average(X - first, axis=0, weights=weights)
    spread = np.sqrt(np.average((X - centre) ** 2, axis=0, weights=weights))
    return centre, np.where(spread > 0, spread, 1)


def _scaled(part: SampleRows, centre: np.ndarray, spread: np.ndarray) -> SampleRows:
    """The terms become plain columns."""
    dataset, encoding = part.dataset.without_class_weight(), part.dataset.encoding
    X = (dense(dataset.X) - centre) / spread
    columns = {k: x for k in (*ROW_COLUMNS, "groups") if (x := getattr(dataset, k)) is not None}
    if dataset.soft:
        del columns["trials"]
    data = X if dataset.table is None else pd.DataFrame(X, columns=list(encoding.terms))
    return SampleRows(data, part.labels, columns, replace(dataset, X=X))
