"""What the target means, and how it becomes a model's y: classes, shares and class weights."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxlogit.data import labels
from jaxlogit.data.checks import RowError, as_real, refuse_cell, refuse_where, snapped
from jaxlogit.data.labels import as_list, find_label, preview
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions

MAX_CLASSES = 2000
ALL_ZERO = "All weights, counts or trials are zero. Some rows must have positive ones."
CONTINUOUS = (
    "Logistic regression needs class labels, or shares from 0 to 1. For successes out of several "
    "attempts, pass the number of successes as the target, with trials."
)

# Class labels; numbers of successes; or shares of the trials, which without trials are soft labels.
Form = Literal["labels", "successes", "shares"]
Columns = Mapping[str, np.ndarray]


def share_signs(y: np.ndarray, has_trials: bool) -> tuple[bool, bool]:
    """Whether some of a target's values lie strictly between 0 and 1, and whether some lie past."""
    if has_trials:
        y = snapped(as_successes(y))
    elif y.dtype.kind != "f":
        return False, False
    return bool(((y > 0) & (y < 1)).any()), bool(((y < 0) | (y > 1)).any())


def choose_form(signs: Iterable[Sequence[bool]], has_trials: bool) -> Form:
    """From the `share_signs` of every part of the target."""
    fractions, beyond = np.any([(False, False), *signs], axis=0)
    return "shares" if fractions and not beyond else "successes" if has_trials else "labels"


def names_classes(options: DataOptions) -> bool:
    """Whether the keywords make a fraction a class, so that fractions are no shares."""
    if options.is_ordered:
        return options.trials is None
    named = {str(options.positive), str(options.reference)}
    return options.trials is None and any(name.startswith(("0.", ".")) for name in named - {"0.0"})


class Tally(NamedTuple):
    """The distinct labels of some rows, sorted. Tallies of different rows merge."""

    labels: np.ndarray
    mass: np.ndarray | None  # each label's total weight; None if that is positive and not needed
    size: float  # rows, with counts applied

    def to_json(self) -> list[Any]:
        mass = None if self.mass is None else self.mass.tolist()
        return [labels.labels_to_json(self.labels), mass, self.size]

    @classmethod
    def from_json(cls, saved: list[Any]) -> "Tally":
        mass = None if saved[1] is None else np.array(saved[1], float)
        return cls(labels.labels_from_json(saved[0]), mass, saved[2])


def tally(
    y: np.ndarray, columns: Columns, form: Form, weigh: bool = False
) -> tuple[Tally, np.ndarray]:
    """Tally the labels. Also returns each row's index among them, or its share of successes."""
    given = [columns[name] for name in ("counts", "weights", "trials") if name in columns]
    weight = math.prod(given[1:], start=given[0]) if given else None
    size = float(columns["counts"].sum()) if "counts" in columns else len(y)
    if form != "labels":
        share = success_share(y, columns["trials"] if form == "successes" else None)
        weight = np.ones(len(y)) if weight is None else weight
        return Tally(
            np.array([0, 1]), np.array([weight @ (1 - share), weight @ share]), size
        ), share
    found, codes = labels.factorize(y)
    if not weigh and (weight is None or weight.all()):
        return Tally(found, None, size), codes
    return Tally(found, np.bincount(codes, weight, len(found)), size), codes


def merge(tallies: Sequence[Tally]) -> Tally:
    tallies = [each for each in tallies if len(each.labels)] or tallies[:1]
    if len(tallies) == 1:
        return tallies[0]
    same_sort = len({each.labels.dtype.kind in "fiub" for each in tallies}) == 1
    parts = [each.labels if same_sort else each.labels.astype(object) for each in tallies]
    found, codes = labels.factorize(np.concatenate(parts))
    mass = [np.ones(len(each.labels)) if each.mass is None else each.mass for each in tallies]
    return Tally(found, np.bincount(codes, np.concatenate(mass)), sum(t.size for t in tallies))


def as_successes(target: np.ndarray) -> np.ndarray:
    try:
        return as_real(np.asarray(target), "The target").astype(np.float64, copy=False)
    except RowError as error:
        raise RowError(error.fault, error.row, "With trials, it counts the successes.") from None


def success_share(target: np.ndarray, trials: np.ndarray | None) -> np.ndarray:
    """Successes over trials. Without trials, the target holds the shares themselves."""
    y = as_successes(target)
    if np.isnan(y).any():
        refuse_cell("The target", np.isnan(y).argmax())
    if trials is None:
        return y.clip(0, 1)
    y = snapped(y)
    remedy = "With trials, it is whole numbers of successes, or in every row a share from 0 to 1."
    refuse_where((y < 0) | (y != np.rint(y)), y, "The target is not a count", remedy)
    refuse_where(y > trials, y, "The target has more successes than trials", remedy)
    return y / np.maximum(trials, 1)


@dataclass(frozen=True)
class Outcome:
    """The classes of a model, and how a target is coded for it."""

    classes: np.ndarray
    positive: Any  # of two classes; None for more
    reference: Any
    form: Form
    class_weights: dict[Any, float] | None = None  # by label
    has_order: bool = False  # whether the target declared that of `classes`

    @classmethod
    def learn(
        cls, found: Tally, form: Form, options: DataOptions, order: Sequence[object] = ()
    ) -> "Outcome":
        """From the labels of all the rows. Classes follow `order`, or else are sorted."""
        weights = class_weights(found, options.class_weight)
        live = np.ones(len(found.labels), bool) if found.mass is None else found.mass > 0
        if weights is not None:
            live &= np.array(list(weights.values())) > 0
        classes = found.labels if live.all() else found.labels[live]
        if len(classes) < 2:
            refuse_one_class(found, classes)
        if len(classes) > 2:
            refuse_continuous(classes, found.size, may_be_fractions=options.is_ordered)
        if order and form == "labels":
            classes = classes[labels.argsort_by(order, as_list(classes))]
        return cls(classes, *choose_roles(as_list(classes), options), form, weights, bool(order))

    def encode(self, found: Tally, codes: np.ndarray, columns: Columns) -> dict[str, np.ndarray]:
        """A Dataset's y and row columns, from what `tally` returned for those rows."""
        encoded, own = dict(columns), columns.get("weights", 1.0)
        if self.form == "shares" and "trials" not in columns:
            encoded["trials"] = np.ones(len(codes))
        if self.class_weights is None:
            return encoded | {"y": self._recode(found, codes)}
        weights = np.array([self.class_weights[label] for label in as_list(found.labels)], float)
        if self.form == "labels":
            factor = weights[codes]
            found = found._replace(mass=np.bincount(codes, own * factor, len(weights)))
            y = plain = self._recode(found, codes)
        else:  # a row holds both classes, so its weight and its share of successes both change
            factor = weights[1] * codes + weights[0] * (1 - codes)
            y, plain = (self._recode(found, s) for s in (weights[1] * codes / factor, codes))
        weighted = {"y": y, "weights": own * factor}
        return encoded | weighted | {"plain_y": plain, "plain_weights": own * (factor > 0)}

    def _recode(self, found: Tally, codes: np.ndarray) -> np.ndarray:
        if found.labels is not self.classes and self.form == "labels":
            index = {label: code for code, label in enumerate(self.classes.tolist())}
            lookup = np.zeros(len(found.labels), labels.code_dtype(len(self.classes)))
            for code, label in enumerate(found.labels.tolist()):
                if label in index:
                    lookup[code] = index[label]
                elif found.mass is None or found.mass[code] > 0:
                    raise RowError(
                        f"The target has a label that the fit never saw ({label!r})",
                        int((codes == code).argmax()),
                        f"The classes are {preview(list(index))}.",
                    )
            codes = lookup[codes]
        is_flipped = self.positive is not None and self.positive == self.classes[0]
        return 1 - codes if is_flipped else codes

    def for_held_out(self, signs: Iterable[Sequence[bool]], has_trials: bool) -> "Outcome":
        """For rows with these `share_signs`, which need not take the form of the training rows."""
        signs = [*signs, (self.form == "shares", False)]  # if so, 0 and 1 alone are shares too
        form = choose_form(signs, has_trials)
        if form == "shares" and not has_trials and self.classes.tolist() != [0, 1]:
            form = "labels"
        return replace(self, form=form, class_weights=None)


def class_weights(
    found: Tally, wanted: Mapping[Any, float] | str | None
) -> dict[Any, float] | None:
    """Each label's weight. "balanced" gives every class the same total, as in scikit-learn."""
    if wanted is None:
        return None
    names, weights = as_list(found.labels), np.ones(len(found.labels))
    if isinstance(wanted, Mapping):
        for label, weight in wanted.items():
            weights[find_label("In class_weight, the key ", label, names)] = weight
    elif found.mass is not None and (live := found.mass > 0).any():
        weights[live] = found.mass[live].mean() / found.mass[live]
    return dict(zip(names, weights.tolist(), strict=True))


def choose_roles(classes: list[Any], options: DataOptions) -> tuple[Any, Any]:
    """The positive class, or None among three or more, and the reference."""
    positive, reference = options.positive, options.reference
    if positive is not None:
        positive = find_label("positive=", positive, classes)
    if reference is not None:
        reference = find_label("reference=", reference, classes)
    if len(classes) == 2:
        if positive is None:
            positive = 1 if reference is None else 1 - reference
        if positive == reference:
            raise DataError("positive and reference name the same class. Give only one of them.")
        return classes[positive], classes[1 - positive]
    if options.is_ordered:
        if positive is not None or reference is not None:
            raise DataError("An ordered target has no positive or reference class. Leave it out.")
        return None, classes[-1]
    for name in ("positive", "offset"):
        if getattr(options, name) is not None:
            raise DataError(
                f"{name} needs two classes, but the target has {len(classes)}: {preview(classes)}. "
                f"Leave out {name}, or recode the target. reference names a baseline class."
            )
    return None, classes[-1 if reference is None else reference]


def refuse_one_class(found: Tally, classes: np.ndarray) -> None:
    if len(found.labels) == 0:
        raise DataError("The data have no rows to fit (0 samples).")
    if len(classes) == 0:
        raise DataError(ALL_ZERO)
    among = " among rows of positive weight" if len(found.labels) > 1 else ""
    raise DataError(
        f"The target has only one class{among}: {preview(classes.tolist())}. "
        "A fit needs rows of at least two classes."
    )


def refuse_continuous(classes: np.ndarray, size: float, may_be_fractions: bool = False) -> None:
    fractional = classes.dtype.kind == "f" and (classes != np.rint(classes)).any()
    if (fractional and not may_be_fractions) or len(classes) > min(MAX_CLASSES, max(20, size / 3)):
        raise DataError(
            f"The target looks continuous, or like an identifier: it has {len(classes):,} distinct "
            f"values ({preview(classes[:6].tolist())}). {CONTINUOUS}"
        )
