"""The estimates by name, and the delta method for any function of them."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlogit.core.layout import Layout
from jaxlogit.data.encoding import Encoding
from jaxlogit.errors import suggest
from jaxlogit.inference.covariance import Errors
from jaxlogit.inference.estimability import Span
from jaxlogit.inference.layout import INTERCEPT, listing, outcome_labels
from jaxlogit.inference.summary import Summary
from jaxlogit.inference.table import Table, wald

Function = Callable[[Mapping[Hashable, jax.Array]], object]

ALIASED = "it depends on an aliased term, in a way that the data do not determine"
DIVERGES = "it depends on a term that diverges"
_NOT_FINITE = "the function or its derivative is not finite at the estimates"


class Quantities(NamedTuple):
    """The values of a function of the estimates, with what the delta method needs of them."""

    names: tuple[str, ...]
    values: np.ndarray  # (m,)
    jacobian: np.ndarray  # (m, size), in the data's units
    obstacles: dict[str, np.ndarray]  # for each reason to withhold a value, a mask of them


@dataclass(frozen=True)
class Estimates:
    """A fit's theta, with the names that its summary gives the entries. It needs no rows."""

    summary: Summary
    encoding: Encoding
    layout: Layout
    theta: np.ndarray  # in the data's units; finite, even where an entry is aliased or diverges
    span: Span | None  # in the data's units
    is_shift_invariant: bool

    @cached_property
    def keys(self) -> list[Hashable]:
        """Each row of the summary, as its term or its (class, term)."""
        columns = self.summary.columns
        keys = columns["term"]
        keys = list(zip(columns["class"], keys, strict=True) if "class" in columns else keys)
        if len(set(keys)) < len(keys):
            name = Counter(keys).most_common(1)[0][0]
            raise ValueError(f"Two estimates are named {name!r}. Rename that column, and refit.")
        return keys

    @cached_property
    def places(self) -> np.ndarray:
        """Each key's place in theta."""
        layout, classes = self.layout, outcome_labels(self.encoding)
        columns = {name: j for j, name in enumerate((INTERCEPT, *self.encoding.terms))}
        places = [
            classes.index(key[0]) * layout.width + columns[key[1]]
            if isinstance(key, tuple)
            else columns[str(key)]
            for key in self.keys[: len(self.keys) - layout.n_params]
        ]
        return np.append(places, np.arange(layout.n_coefficients, layout.size)).astype(int)

    @property
    def values(self) -> np.ndarray:
        """For each key: NaN where it is aliased, and infinite where it diverges."""
        return np.asarray(self.summary.columns["estimate"])

    @property
    def diverging(self) -> np.ndarray:
        """A mask of theta."""
        return np.isin(np.arange(self.layout.size), self.places[np.isinf(self.values)])

    def by_key(self) -> OrderedDict[Hashable, float]:
        """Return a dict whose order JAX keeps. It would sort the keys of a plain one."""
        return OrderedDict(zip(self.keys, self.values.tolist(), strict=True))

    def quantities(self, function: Function) -> Quantities:
        """Evaluate and differentiate a function of the dict. Call under `host_settings`."""
        names: list[str] = []

        def flat(entries: jax.Array) -> tuple[jax.Array, jax.Array]:
            result = function(OrderedDict(zip(self.keys, jnp.unstack(entries), strict=True)))
            names[:], values = _flattened(result, getattr(function, "__name__", ""))
            return values, values

        compiled = jax.jit(jax.jacrev(flat, has_aux=True))
        entries = self.theta[self.places]
        try:
            slopes, values = jax.device_get(compiled(entries))
        except KeyError as error:
            raise unknown_key(error.args[0], self.keys) from None
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                "The function must be written in JAX: use jax.numpy for numpy and math, and "
                f"jnp.where for an if. {str(error).splitlines()[0]}"
            ) from error

        def changes(move: np.ndarray, tolerance: float = 0) -> np.ndarray:
            if not move.any():
                return np.zeros(len(values), bool)
            moved = np.asarray(compiled(entries + move)[1])
            slack = tolerance * (abs(slopes) @ abs(move))
            return ~(abs(moved - values) <= slack) | (abs(slopes @ move) > slack)

        steps = np.random.default_rng(0).uniform(0.5, 1, len(entries))
        is_open = changes(steps * np.isnan(self.values))
        if self.span is not None:  # a function that the data determine is constant along these
            is_open &= np.any([changes(move, 1e-6) for move in self._null_space()], axis=0)
        obstacles = {
            ALIASED: is_open,
            DIVERGES: changes(-steps * entries * np.isinf(self.values)),
            _NOT_FINITE: ~np.isfinite(values + slopes.sum(1)),
        }
        jacobian = np.zeros((len(values), self.layout.size))
        jacobian[:, self.places] = slopes
        return Quantities(tuple(names), values, jacobian, obstacles)

    def _null_space(self) -> np.ndarray:
        """Return, for each aliased column, a move of the entries that changes no fitted value."""
        assert self.span is not None
        layout, constraints = self.layout, self.span.constraints
        shares = np.random.default_rng(0).uniform(0.5, 1, (layout.n_scores, 1))
        cuts = -constraints[:, :1] * shares[0] if layout.has_cuts else 0
        return layout.join(constraints[:, None] * shares, cuts)[:, self.places]


def delta_method(estimates: Estimates, errors: Errors, function: Function, level: float) -> Table:
    """Return a function's values, with errors from its Jacobian. Call under `host_settings`."""
    if not callable(function):
        raise ValueError('delta_method takes a function, such as lambda b: b["x"] / b["z"].')
    names, values, jacobian, obstacles = estimates.quantities(function)
    withheld, notes = withholding(names, obstacles)
    values, jacobian = np.where(withheld, np.nan, values), jacobian * ~withheld[:, None]
    std_error = values * np.nan
    if (covariance := errors.covariance) is not None:
        std_error = covariance.std_errors(covariance.in_frame(jacobian)) + 0 * values
    heading = *estimates.summary.about, errors.described("Functions of the estimates")
    columns = {"term": names, **wald(values, std_error, level)}
    return Table(heading, columns, level, (*errors.notes, *notes))


def withholding(
    names: tuple[str, ...], obstacles: Mapping[str, np.ndarray], subject: str = "The value of"
) -> tuple[np.ndarray, list[str]]:
    """Return the rows that any obstacle applies to, and notes that give each its first reason."""
    withheld, notes = np.zeros(len(names), bool), []
    for reason, applies in obstacles.items():
        if (new := applies & ~withheld).any():
            named = listing(list(dict.fromkeys(names[j] for j in np.flatnonzero(new))))
            notes.append(f"{subject} {named} is withheld: {reason}.")
            withheld |= new
    return withheld, notes


def unknown_key(key: object, keys: list[Hashable]) -> ValueError:
    advice = suggest(key, keys)
    if isinstance(keys[0], tuple):
        nearest = max(keys, key=lambda each: SequenceMatcher(None, str(key), str(each)).ratio())
        advice = f"Each key is a pair, (class, term), such as {nearest!r}."
    return ValueError(f"There is no estimate named {key!r}. {advice}")


def _flattened(result: object, name: str) -> tuple[list[str], jax.Array]:
    """Return the names and the numbers in a function's result: an array, or a dict of them."""
    name = name if name.isidentifier() else "f"
    named = result if isinstance(result, Mapping) else {name: result}
    if not named or any(value is None for value in named.values()):
        raise ValueError("The function must return a number, an array or a dict of those.")
    arrays = {str(key): jnp.asarray(value, float) for key, value in named.items()}
    names = [
        f"{key}[{', '.join(map(str, index))}]" if index else key
        for key, array in arrays.items()
        for index in np.ndindex(array.shape)
    ]
    return names, jnp.concatenate([array.ravel() for array in arrays.values()])
