"""The target of some rows: whether it holds labels, successes or shares, and how many of each."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxlogit.data import labels
from jaxlogit.data.checks import RowError, as_real, refuse_cell, refuse_where, snapped
from jaxlogit.data.peers import Peers

# Class labels; numbers of successes; or shares of the trials, which without trials are soft labels.
Form = Literal["labels", "successes", "shares"]


class Tally(NamedTuple):
    """The distinct labels of some rows, sorted."""

    labels: np.ndarray
    mass: np.ndarray | None  # each label's total weight; None if that is positive and not needed
    size: float  # rows, with counts applied

    @classmethod
    def merged(cls, tallies: Sequence["Tally"]) -> "Tally":
        tallies = [each for each in tallies if len(each.labels)] or tallies[:1]
        if len(tallies) == 1:
            return tallies[0]
        same_sort = len({each.labels.dtype.kind in "fiub" for each in tallies}) == 1
        parts = [each.labels if same_sort else each.labels.astype(object) for each in tallies]
        found, codes = labels.factorize(np.concatenate(parts))
        mass = [np.ones(len(each.labels)) if each.mass is None else each.mass for each in tallies]
        return cls(found, np.bincount(codes, np.concatenate(mass)), sum(t.size for t in tallies))

    def to_json(self) -> list[Any]:
        mass = None if self.mass is None else self.mass.tolist()
        return [labels.labels_to_json(self.labels), mass, self.size]

    @classmethod
    def from_json(cls, saved: list[Any]) -> "Tally":
        mass = None if saved[1] is None else np.array(saved[1], float)
        return cls(labels.labels_from_json(saved[0]), mass, saved[2])


@dataclass
class Targets:
    """The "target" of some complete rows, with any "counts", "weights", "trials" and "offset"."""

    roles: dict[str, np.ndarray]
    complete: np.ndarray  # which of the input's rows these are

    def place(self, row: int) -> str:
        return f"row {np.flatnonzero(self.complete)[row]} (counting from 0)"

    @contextmanager
    def located(self) -> Iterator[None]:
        """Restate a fault in one of these rows with its place in the input."""
        try:
            yield
        except RowError as error:
            raise error.at(self.place(error.row)) from None

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return {role: values for role, values in self.roles.items() if role != "target"}

    @property
    def weight(self) -> np.ndarray | float:
        given = [self.roles[role] for role in ("counts", "weights", "trials") if role in self.roles]
        return reduce(np.multiply, given) if given else 1.0

    @cached_property
    def labels(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct labels, and each row's index among them."""
        with self.located():
            return labels.factorize(self.roles["target"])

    @cached_property
    def successes(self) -> np.ndarray:
        """The target as numbers, or shares, of successes."""
        try:
            y = as_real(np.asarray(self.roles["target"]), "The target")
        except RowError as error:
            error.remedy = "With trials, it counts the successes."
            raise error.at(self.place(error.row)) from None
        return snapped(y.astype(float)) if "trials" in self.roles else y.astype(float, copy=False)

    def shares(self, form: Form) -> np.ndarray:
        """Each row's share of successes."""
        y = self.successes
        with self.located():
            if np.isnan(y).any():
                refuse_cell("The target", np.isnan(y).argmax())
            if form == "shares":
                return y.clip(0, 1)
            trials = self.roles["trials"]
            remedy = (
                "With trials, it is whole numbers of successes, or in every row a share from 0 "
                "to 1."
            )
            refuse_where((y < 0) | (y != np.rint(y)), y, "The target is not a count", remedy)
            refuse_where(y > trials, y, "The target has more successes than trials", remedy)
        return y / np.maximum(trials, 1)

    def tally(self, form: Form, weigh: bool) -> Tally:
        """Failures and successes are the labels 0 and 1. `weigh` asks for the mass in any case."""
        n_rows, weight = len(self.roles["target"]), self.weight
        size = float(self.roles["counts"].sum()) if "counts" in self.roles else n_rows
        if form != "labels":
            share = self.shares(form)
            mass = np.array([np.sum(weight * (1 - share)), np.sum(weight * share)])
            return Tally(np.array([0, 1]), mass, size)
        found, codes = self.labels
        if not weigh and np.asarray(weight).all():
            return Tally(found, None, size)
        return Tally(found, np.bincount(codes, weight * np.ones(n_rows), len(found)), size)


def find_form(
    parts: Iterable[Targets], has_trials: bool, peers: Peers, has_fractions: bool = False
) -> Form:
    """A target holds shares if it has fractions, and in no part a value outside 0 to 1."""
    is_outside = False
    for rows in parts:
        if has_trials or rows.roles["target"].dtype.kind == "f":
            y = rows.successes
            has_fractions |= bool(((y > 0) & (y < 1)).any())
            is_outside |= bool(((y < 0) | (y > 1)).any())
    fractions, outside = zip(*peers.share([has_fractions, is_outside]), strict=True)
    if any(fractions) and not any(outside):
        return "shares"
    return "successes" if has_trials else "labels"
