"""A model's classes, and how a target becomes its y and its class weights."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxlogit.data import labels
from jaxlogit.data.checks import RowError
from jaxlogit.data.labels import as_list, find_label, preview
from jaxlogit.data.peers import Peers
from jaxlogit.data.targets import Form, Tally, Targets, find_form
from jaxlogit.errors import DataError
from jaxlogit.options import DataOptions

MAX_CLASSES = 2000
ALL_ZERO = "All weights, counts or trials are zero. Some rows must have positive ones."


def learn_form(
    parts: Iterable[Targets], is_declared: bool, options: DataOptions, peers: Peers
) -> Form:
    """Fractions are classes where the target or the keywords declare so, and otherwise shares."""
    named = {str(options.positive), str(options.reference)} - {"0.0"}
    is_declared |= options.is_ordered or any(name.startswith(("0.", ".")) for name in named)
    if is_declared and options.trials is None:
        return "labels"
    return find_form(parts, options.trials is not None, peers)


def learn_labels(parts: Iterable[Targets], form: Form, options: DataOptions, peers: Peers) -> Tally:
    """The tally of all the rows."""
    found = Tally(np.zeros(0), None, 0)
    for rows in parts:
        found = Tally.merged([rows.tally(form, options.class_weight is not None), found])
        if len(found.labels) > MAX_CLASSES:
            refuse_continuous(found.labels, found.size)
    if peers.is_alone:
        return found
    return Tally.merged([Tally.from_json(saved) for saved in peers.share(found.to_json())])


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

    def encode(self, rows: Targets) -> dict[str, np.ndarray]:
        """A Dataset's y and row columns."""
        encoded, own = rows.columns, rows.roles.get("weights", 1.0)
        y = plain = self._codes(rows) if self.form == "labels" else rows.shares(self.form)
        if self.form == "shares" and "trials" not in encoded:
            encoded["trials"] = np.ones(len(y))
        if (weights := self.class_weights) is None:
            return encoded | {"y": self._oriented(y)}
        if self.form == "labels":
            found, codes = rows.labels
            factor = np.array([weights[label] for label in as_list(found)], float)[codes]
        else:  # a row holds both classes, so its weight and its share of successes both change
            factor = weights[1] * plain + weights[0] * (1 - plain)
            y = weights[1] * plain / factor
        encoded |= {"y": self._oriented(y), "weights": own * factor}
        return encoded | {"plain_y": self._oriented(plain), "plain_weights": own * (factor > 0)}

    def _codes(self, rows: Targets) -> np.ndarray:
        """Each row's index among the classes. A row of no weight may have any label."""
        found, codes = rows.labels
        if found is self.classes:
            return codes
        index = {label: code for code, label in enumerate(self.classes.tolist())}
        for code, label in enumerate(found.tolist()):
            if label in index or self.class_weights is not None:
                continue
            if (unseen := (codes == code) & (rows.weight > 0)).any():
                fault = f"The target has a label that the fit never saw ({label!r})"
                error = RowError(fault, unseen.argmax(), f"The classes are {preview(list(index))}.")
                raise error.at(rows.place(error.row))
        lookup = [index.get(label, 0) for label in found.tolist()]
        return np.array(lookup, labels.code_dtype(len(index)))[codes]

    def _oriented(self, y: np.ndarray) -> np.ndarray:
        return 1 - y if self.positive is not None and self.positive == self.classes[0] else y

    def for_held_out(self, parts: Iterable[Targets], has_trials: bool) -> "Outcome":
        """For these rows, which need not take the form of the training rows."""
        form = find_form(parts, has_trials, Peers(), has_fractions=self.form == "shares")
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
            f"values ({preview(classes[:6].tolist())}). Logistic regression needs class labels, or "
            "shares from 0 to 1. For successes out of several attempts, pass the number of "
            "successes as the target, with trials."
        )
