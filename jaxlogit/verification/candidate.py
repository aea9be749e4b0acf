"""Calling a candidate safely, and deciding whether it differs by more than rounding."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import product
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.verification.function import Function, PyTree
from jaxlogit.verification.probes import Probe
from jaxlogit.verification.reference import EPS, Reference

Candidates: TypeAlias = dict[int, Function]  # by order: 0 for a value, 1 a gradient, 2 a Hessian

RTOL = 1e-11  # a plain loop over a million rows rounds by about this much
_NOISE_LIMIT = 1e-5  # scatter beyond this is never excused as rounding


class WrongShape(Exception):
    """The result has too many or too few numbers to compare."""


class Comparison(NamedTuple):
    """A candidate and the truth at one probe. `scale` is each entry's natural size."""

    probe: Probe
    got: np.ndarray
    truth: np.ndarray
    scale: np.ndarray
    agrees: bool


class Candidate:
    """A user's value (order 0), gradient (1) or Hessian (2), as a function of a flat vector."""

    def __init__(self, function: Function, order: int, reference: Reference) -> None:
        self.function, self.order, self.reference = function, order, reference
        self._flat = reference.function
        self.error: Exception | None = None  # the first that it raised
        self.shape_error = ""  # set where it has the right count of numbers in another shape
        typical = reference.typical(lambda probe: reference.truth(probe, order))
        self._typical_gradient = np.zeros_like(reference.direction)
        if order == 2:  # a Hessian also holds the gradient's rounding error
            self._typical_gradient = reference.typical(lambda probe: probe.autodiff[1])
            root = np.sqrt(np.diag(typical))
            typical = typical + np.outer(root, root)
        self._typical = typical

    def __call__(
        self, x: np.ndarray, changes: Mapping[int, np.ndarray] | None = None
    ) -> np.ndarray:
        """The result, flattened as the truth is; NaN where the candidate raises.

        `changes` replaces leaves of the other arguments.
        """
        try:
            result = call_on_copies(
                self.function, [self._flat.unflatten(x), *self._flat.rest(changes)]
            )
        except Exception as error:
            self.error = self.error or (None if changes else error)
            return np.full(x.shape * self.order, np.nan)
        return self._flatten(result)

    def compare(self, probe: Probe) -> Comparison:
        """Compare at one probe."""
        got, truth = self(probe.x), self.reference.truth(probe, self.order)
        scale = self._scale(truth)
        error = np.max(np.abs(got - truth) / scale)
        agrees = (
            error <= RTOL
            or (error <= _NOISE_LIMIT and error <= 10 * self._rounding_noise(probe.x, scale))
            or (
                probe.place in ("zero", "the given point")
                and self._is_subgradient(probe, got, scale)
            )
        )
        return Comparison(probe, got, truth, scale, bool(agrees))

    def is_rounding(self, comparison: Comparison) -> bool:
        """Whether the error, however large, varies from point to point as rounding error does."""
        probe, got, truth, scale, _ = comparison
        return bool(
            np.max(np.abs(got - truth) / scale) <= 10 * self._rounding_noise(probe.x, scale)
        )

    def _scale(self, truth: np.ndarray) -> np.ndarray:
        """The size against which each entry's error counts."""
        own = np.abs(truth) + self._typical
        unit = self.reference.scores.units
        units = reduce(np.multiply.outer, [unit] * self.order, np.ones(()))
        # An entry that is zero in theory holds the rounding of the others.
        others = np.minimum(
            own.max() + self._typical_gradient.max(),
            ((own * units).max() + (self._typical_gradient * unit).max()) / units,
        )
        return own + 8 * EPS / RTOL * others + 1e-150

    def _rounding_noise(self, x: np.ndarray, scale: np.ndarray) -> float:
        """Return the range of the error at nearby points. A wrong formula's error is smooth."""
        radius = 1e-3 * np.where(x == 0, self.reference.direction, x)
        points = x + radius * np.random.default_rng(2).uniform(-1, 1, (4, len(x)))
        errors = [(self(p) - self._flat.derivative(p, self.order)) / scale for p in points]
        finite = [error for error in errors if np.isfinite(error).all()]
        return float(np.ptp(finite, axis=0).max()) if finite else 0.0

    def _is_subgradient(self, probe: Probe, got: np.ndarray, scale: np.ndarray) -> bool:
        """Whether the result lies between the one-sided derivatives, as at the kink of |w|."""
        nudge = 8 * EPS * np.where(probe.x == 0, 1, np.abs(probe.x) / self.reference.scores.units)
        nudge = nudge * self.reference.direction
        left, right = (self._flat.derivative(probe.x + s, self.order) for s in (nudge, -nudge))
        return bool(np.all(np.abs(got - left) <= np.abs(right - left) + RTOL * scale))

    def _flatten(self, result: PyTree) -> np.ndarray:
        flat, order = self._flat, self.order
        wanted, matrix = flat.shape * order, flat.given.shape * order
        try:
            if order and not jax.tree_util.treedef_is_leaf(flat.tree):
                result = result if hasattr(result, "shape") else self._join(result)
            array = np.asarray(result)
            if array.dtype.kind not in "iuf":
                raise TypeError
        except (TypeError, ValueError) as error:
            what = "None" if result is None else f"a {type(result).__name__} of another form"
            like = ("one number", "the form of jax.grad", "the form of jax.hessian")[order]
            raise WrongShape(f"returns {what}, where {like} is expected") from error
        if array.shape not in (wanted, matrix):
            self.shape_error = f"has shape {array.shape}, where {wanted} is expected"
            if array.size != np.prod(matrix):
                raise WrongShape(self.shape_error)
        return array.astype(float).reshape(matrix)

    def _join(self, result: PyTree) -> np.ndarray:
        """A pytree from jax.grad as one vector, or one from jax.hessian as one matrix."""
        tree, shapes = self._flat.tree, self._flat.shapes
        form = jax.tree.unflatten(tree, range(len(shapes)))
        if self.order == 2:
            form = jax.tree.unflatten(tree, [form] * len(shapes))
        blocks = jax.tree.leaves(jax.tree.map(lambda _, block: np.asarray(block), form, result))
        if list(map(np.shape, blocks)) != [sum(s, ()) for s in product(shapes, repeat=self.order)]:
            raise ValueError("A leaf has the wrong shape.")
        if self.order == 1:
            return np.concatenate(list(map(np.ravel, blocks)))
        each, sizes = iter(blocks), [np.prod(shape, dtype=int) for shape in shapes]
        return np.block([[np.reshape(next(each), (a, b)) for b in sizes] for a in sizes])


def call_on_copies(function: Function, args: Sequence[PyTree]) -> PyTree:
    """Call with NumPy copies, which it may overwrite, or else with JAX's, which `.at[]` needs."""

    def call(copy: Callable[[np.ndarray], object]) -> PyTree:
        return function(*jax.tree.map(lambda x: copy(x) if isinstance(x, np.ndarray) else x, args))

    try:
        return call(np.array)
    except Exception:
        with suppress(Exception):
            return call(jnp.array)
        raise
