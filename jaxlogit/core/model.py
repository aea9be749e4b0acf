"""`Likelihood`: the contract between a model and everything that is derived from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxlogit import likelihoods
from jaxlogit.core.arrays import jnp
from jaxlogit.options import check_choice

Outcome: TypeAlias = Literal["binary", "plus_minus", "classes", "ordered", "group"]
Values: TypeAlias = Mapping[str, ArrayLike | list[float]]
RowFunction: TypeAlias = Callable[..., jax.Array]


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A model, given as the log-likelihood of one row.

    Parameters
    ----------
    row : function
        A JAX function `row(score, label, **params, **hyper)` that returns one number. Minus a
        loss will do too: predictions are then the probabilities that the loss implies.
    outcome : {"binary", "plus_minus", "classes", "ordered", "group"}
        What `row` is given. "binary": one score, and a label of 0 or 1. "plus_minus": one score,
        and -1 or +1. "classes": K scores, and the class's index. "ordered": one score without an
        intercept, and the class's index. "group": the scores of a group of rows, their labels of 0
        or 1, and a mask that is false for padding; the fit then needs `groups`.
    params : mapping or function
        Starting values of the model's own parameters, each a number or a vector; or a function
        from the class counts to such a mapping. They are estimated, unconstrained and unpenalised.
    hyper : mapping
        Fixed numbers. They can be differentiated through `solve`, and varied by `sweep`.

    Examples
    --------
    >>> def row(score, label, noise):
    ...     flip = jax.nn.sigmoid(noise)
    ...     return jnp.log(flip + (1 - 2 * flip) * jax.nn.sigmoid((2 * label - 1) * score))
    >>> noisy = jl.Likelihood(row, params={"noise": -3.0})
    >>> flipped = np.where(np.arange(len(y)) % 10 == 0, 1 - y, y)
    >>> print(jl.fit(X, flipped, likelihood=noisy).params["noise"].round(1))
    -2.4
    """

    row: RowFunction
    outcome: Outcome = "binary"
    params: Values | Callable[[np.ndarray], Values] | None = None
    hyper: Values | None = None

    def __post_init__(self) -> None:
        if not callable(self.row):
            raise ValueError(f"row must be a function of a score and a label, not {self.row!r}.")
        check_choice("outcome", self.outcome, get_args(Outcome))
        if self.hyper is not None:
            object.__setattr__(self, "hyper", _checked("hyper", self.hyper, most_axes=0))
        if self.params is not None and not callable(self.params):
            object.__setattr__(self, "params", self._checked_params(self.params))

    def __call__(
        self, score: ArrayLike, label: ArrayLike, *mask: ArrayLike, **params: ArrayLike
    ) -> jax.Array:
        """Evaluate one row, or group. `params` and `hyper` default to the values given here."""
        starts = {} if self.params is None or callable(self.params) else self.params
        return self.row(score, label, *mask, **{**starts, **(self.hyper or {}), **params})

    @classmethod
    def of(cls, choice: "Likelihood | RowFunction | str") -> "Likelihood":
        """Return the Likelihood that a name or a bare function stands for."""
        if isinstance(choice, str):
            return BUILT_IN[choice]
        if isinstance(choice, cls):
            return choice
        return next((each for each in BUILT_IN.values() if each.row is choice), None) or cls(choice)

    @property
    def name(self) -> str:
        """The name of a built-in model, or else of the row function."""
        names = (name for name, each in BUILT_IN.items() if each is self)
        return next(names, getattr(self.row, "__name__", "your own"))

    def starting_params(self, class_counts: Callable[[], np.ndarray]) -> Values:
        """Return the starting values of `params`. The classes are counted only if need be."""
        if callable(self.params):
            return self._checked_params(self.params(class_counts()))
        return self.params or {}

    def _checked_params(self, params: Values) -> Values:
        params = _checked("params", params, most_axes=1)
        if both := sorted(params.keys() & (self.hyper or {}).keys()):
            raise ValueError(f"{both[0]!r} is in both params and hyper. Estimate it, or fix it.")
        return params


def _checked(role: str, values: Values, most_axes: int) -> Values:
    """Return a copy in arrays, or refuse it. A number that JAX is tracing passes as it is."""
    kind = "a finite number or a vector of them" if most_axes else "one finite number"
    if not (isinstance(values, Mapping) and all(isinstance(name, str) for name in values)):
        raise ValueError(f"{role} must map each name to {kind}, and is {values!r}.")
    arrays = {}
    for name, value in values.items():
        is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(value))
        array = jnp.asarray(value) if is_traced else np.array(value)
        is_finite = array.dtype.kind in "fiub" and (is_traced or np.isfinite(array).all())
        if not is_finite or array.ndim > most_axes:
            raise ValueError(f"{role}[{name!r}] must be {kind}, not {value!r}.")
        arrays[name] = array
    return arrays


BUILT_IN = {
    "zero_one": Likelihood(likelihoods.zero_one_row),
    "plus_minus": Likelihood(likelihoods.plus_minus_row, "plus_minus"),
    "multinomial": Likelihood(likelihoods.multinomial_row, "classes"),
    "probit": Likelihood(likelihoods.probit_row),
    "cloglog": Likelihood(likelihoods.cloglog_row),
    "ordinal": Likelihood(likelihoods.ordinal_row, "ordered", likelihoods.ordinal_cuts),
    "conditional": Likelihood(likelihoods.conditional_row, "group"),
}
# Far quicker than "conditional", and equal to it where each group has one positive row.
CHOICE = Likelihood(likelihoods.choice_row, "group")


def is_built_in(function: object) -> bool:
    """Whether this very function is in `jaxlogit.likelihoods`. A wrapper of one is not."""
    return any(function is each for each in vars(likelihoods).values())
