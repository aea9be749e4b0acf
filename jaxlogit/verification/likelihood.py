"""A `Likelihood` as a function to verify: of one row, or summed over the rows of a data set."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.model import Likelihood
from jaxlogit.verification.candidate import Candidates, call_on_copies
from jaxlogit.verification.examples import example_classes, example_data, example_row
from jaxlogit.verification.function import FlatFunction, Function, PyTree, to_float64
from jaxlogit.verification.parameters import Parameters
from jaxlogit.verification.reference import Reference
from jaxlogit.verification.signatures import in_order_of, parameters, required_names

_INDEXED_OUTCOMES = ("classes", "ordered")  # outcomes whose label is a class's index


class LikelihoodTarget:
    """Derivatives in the coefficients (or a row's scores), and then in the model's `params`."""

    def __init__(
        self,
        likelihood: Likelihood,
        args: Sequence[PyTree] | None,
        example: Callable[[Likelihood], Sequence[PyTree]] = example_data,
    ) -> None:
        def build(is_row: bool) -> _BoundLikelihood:
            if args is not None:
                return _BoundLikelihood(likelihood, args)
            return _BoundLikelihood(
                likelihood, example_row(likelihood) if is_row else example(likelihood)
            )

        self._model, self._has_args = cache(build), args is not None

    def prepare(self, candidates: Candidates) -> tuple[Reference, Candidates]:
        """Without `args`, candidates that take no X are those of one row."""
        model = self._model(False)
        if not self._has_args and candidates and all(map(model.takes_row, candidates.values())):
            model = self._model(True)
        joint = not any(model.leaves_out_params(*each) for each in candidates.items())
        adapted = {order: model.adapt(each, order, joint) for order, each in candidates.items()}
        return model.reference(joint), adapted


class _BoundLikelihood:
    """A likelihood on given arguments.

    Its functions take (theta, *data, *hyper), where theta is an ordered dict of the coefficients
    and the `params`. Where derivatives are not `joint`, they take (w, *data, *params, *hyper).
    """

    def __init__(self, likelihood: Likelihood, args: Sequence[PyTree]) -> None:
        grouped = likelihood.outcome == "group"
        row_names = ["scores", "labels", "mask"] if grouped else ["score", "label"]
        data_names = ["w", "X", "y", "groups"][: len(row_names) + 1]
        args = list(map(to_float64, args)) if isinstance(args, tuple | list) else []
        self._is_row = len(args) < 2 or np.asarray(args[1]).ndim < 2
        self._names, self._row_size = row_names if self._is_row else data_names, len(row_names)
        if len(args) != len(self._names):
            raise ValueError(
                f"For this likelihood, args must be ({', '.join(data_names)}) with X of shape "
                f"(n, d), or ({', '.join(row_names)}) for one row."
            )
        self._likelihood, self._first = likelihood, args[0]
        self._data = [np.asarray(each) for each in args[1:]]
        self._labels = self._checked_labels()
        starts = likelihood.starting_params(self._class_counts)
        self._starts = {name: np.asarray(value, float) for name, value in starts.items()}
        self._hyper = {name: np.asarray(v, float) for name, v in (likelihood.hyper or {}).items()}
        n_columns = None if self._is_row else self._data[0].shape[1]
        self._parameters = Parameters(args[0], self._names[0], self._starts, n_columns)
        self._theta = self._parameters.theta
        if n_columns:
            self._check_shape(self._theta[self._names[0]], n_columns)
        self.reference = cache(self._reference)

    def takes_row(self, candidate: Function) -> bool:
        """Whether a candidate's arguments are those of one row, and not of a data set."""
        names = self._positional(candidate)
        return 0 < len(names) <= self._row_size and "X" not in names

    def leaves_out_params(self, order: int, candidate: Function) -> bool:
        """Whether a candidate differentiates in the coefficients alone."""
        coef, *params = self._theta.values()
        if order and params and not self._parameters.holds_params:
            with suppress(Exception):  # the check itself reports any error
                args = [coef, *self._data, *params, *self._hyper.values()]
                result = call_on_copies(self.adapt(candidate, order, joint=False), args)
                return sum(map(np.size, jax.tree.leaves(result))) == coef.size**order
        return False

    def adapt(self, candidate: Function, order: int, joint: bool) -> Function:
        """A candidate that names only the keywords it needs, as one of the model's functions."""
        names = {each.name for each in parameters(candidate)}
        takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters(candidate))
        positional = self._positional(candidate)

        def adapted(first: PyTree, *rest: PyTree) -> PyTree:
            _, data, keywords = self._unpack(first, rest, joint)
            args = [self._parameters.as_given(first), *data]
            if self._is_row:  # one that needs no label may leave it out
                args = args[: len(positional) or None]
            keywords = {name: v for name, v in keywords.items() if takes_all or name in names}
            result = candidate(*in_order_of(positional, args), **keywords)
            return self._parameters.as_theta(result, order) if joint else result

        return adapted

    def _reference(self, joint: bool) -> Reference:
        def function(first: PyTree, *rest: PyTree) -> jax.Array:
            coef, data, keywords = self._unpack(first, rest, joint)
            return self._log_likelihood(
                jnp.asarray(coef), list(map(jnp.asarray, data[:2])), keywords
            )

        coef, *params = self._theta.values()
        first = self._theta if joint and params else coef
        fixed = dict(zip(self._starts, params, strict=True)) if not joint else {}
        fixed |= self._hyper
        flat = FlatFunction(function, (first, *self._data, *fixed.values()), [*self._names, *fixed])
        flat.name = self._likelihood.name
        flat.leaf_names = list(self._theta)[: len(flat.leaf_names)]
        if self._labels.ndim == 0:
            is_signed = self._likelihood.outcome == "plus_minus"
            flat.all_labels = (-1, 1) if is_signed else range(len(self._class_counts()))
        if not joint:
            flat.caveat = (
                f"Derivatives in {', '.join(self._starts)} were not given, and are not checked."
            )
        return Reference(flat)

    def _log_likelihood(
        self, coef: jax.Array, data: list[jax.Array], keywords: dict[str, PyTree]
    ) -> jax.Array:
        outcome = self._likelihood.outcome
        keywords = jax.tree.map(jnp.asarray, keywords)

        def row(score: jax.Array, label: jax.Array, *mask: jax.Array) -> jax.Array:
            label = label.astype(int if outcome in _INDEXED_OUTCOMES else float)
            value = self._likelihood.row(score, label, *(each != 0 for each in mask), **keywords)
            if jnp.shape(value) != ():
                raise ValueError(
                    f"The row function must return one number, not {jnp.shape(value)}."
                )
            return value * jnp.where(self._is_label(label).all(), 1, jnp.nan)

        if self._is_row:
            return row(coef, *data)
        scores, labels = data[0] @ coef.T, data[1]
        if outcome == "classes" and len(coef) < len(self._class_counts()):
            scores = jnp.pad(scores, ((0, 0), (0, 1)))
        if outcome != "group":
            return jax.vmap(row)(scores, labels).sum()
        rows = _rows_by_group(self._data[2])
        padded = (jnp.where(rows >= 0, each[rows], 0) for each in (scores, labels))
        return jax.vmap(row)(*padded, jnp.asarray(rows >= 0)).sum()

    def _unpack(
        self, first: PyTree, rest: Sequence[PyTree], joint: bool
    ) -> tuple[PyTree, Sequence[PyTree], dict[str, PyTree]]:
        """The arguments of the model's functions as coefficients, data and the row's keywords."""
        coef, *params = jax.tree.leaves(first)
        data, fixed = rest[: len(self._data)], rest[len(self._data) :]
        return coef, data, dict(zip([*self._starts, *self._hyper], [*params, *fixed], strict=True))

    def _positional(self, candidate: Function) -> list[str]:
        keywords = self._starts | self._hyper
        return [name for name in required_names(candidate) if name not in keywords]

    def _is_label(self, label: jax.Array) -> jax.Array:
        if self._likelihood.outcome in _INDEXED_OUTCOMES:
            return (label >= 0) & (label % 1 == 0)
        return (label == 1) | (label == (-1 if self._likelihood.outcome == "plus_minus" else 0))

    def _checked_labels(self) -> np.ndarray:
        labels, outcome = self._data[0 if self._is_row else 1], self._likelihood.outcome
        if labels.dtype.kind not in "biuf" or not self._is_label(jnp.asarray(labels, float)).all():
            pair = "-1 or +1" if outcome == "plus_minus" else "0 or 1"
            coding = "0, 1, 2, ..." if outcome in _INDEXED_OUTCOMES else pair
            raise ValueError(f"With outcome={outcome!r}, labels must be {coding}.")
        for name, each in zip(self._names[2:], self._data[1:], strict=True):
            if each.shape != self._data[0].shape[:1] and not self._is_row:
                raise ValueError(f"{name} must have one entry for each row of X.")
        return labels

    def _check_shape(self, coef: np.ndarray, d: int) -> None:
        n_classes = len(self._class_counts())
        if self._likelihood.outcome != "classes":
            if coef.shape != (d,):
                raise ValueError(f"w must have shape {(d,)} for this X, not {coef.shape}.")
        elif coef.shape[1:] != (d,) or len(coef) < n_classes - 1:
            raise ValueError(
                f"w must have shape {(n_classes, d)}, or {(n_classes - 1, d)} with the last class "
                f"held at zero, not {coef.shape}."
            )

    def _class_counts(self) -> np.ndarray:
        counts = np.bincount(np.maximum(self._labels, 0).astype(int).ravel(), minlength=2)
        if not self._is_row:
            return counts.astype(float)
        # One row shows no counts, so the classes are taken as equally common.
        if self._likelihood.outcome == "classes":
            return np.ones(max(map(np.size, jax.tree.leaves(self._first))))
        return np.ones(max(len(counts), example_classes(self._likelihood)))


def _rows_by_group(groups: np.ndarray) -> np.ndarray:
    """The indices of each group's rows, padded with -1 to the size of the largest group."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rows = np.full((len(sizes), sizes.max()), -1)
    rows[np.arange(sizes.max()) < sizes[:, None]] = np.argsort(codes, kind="stable")
    return rows
