"""Coefficients and a likelihood's own parameters, in the forms that people write them together."""

from collections import OrderedDict
from collections.abc import Mapping

import jax
import numpy as np

from jaxlogit.verification.function import PyTree


class Parameters:
    """The first of a likelihood's `args`: the coefficients, with or without the `params`.

    Together they may be one dict, (w, a dict of params), (w, *params) or, where the number of
    columns tells them apart, one flat vector. `theta` has them in order, the coefficients first.
    """

    def __init__(
        self, first: PyTree, name: str, starts: dict[str, np.ndarray], n_columns: int | None
    ) -> None:
        self._first, self._params = first, list(starts)
        names, leaves = [name, *starts], jax.tree.leaves(first)
        sizes = [each.size for each in starts.values()]
        self._is_flat = bool(starts and n_columns) and list(map(np.shape, leaves)) == [
            ((n_columns or 0) + sum(sizes),)
        ]
        self.holds_params = self._is_flat or self._parts(first) is not None
        if len(leaves) != (len(names) if self._parts(first) else 1):
            together = f", or hold ({', '.join(names)}) as arrays" if starts else ""
            raise ValueError(f"The first of args must be the array {name}{together}.")
        parts = self._parts(first) or [leaves[0], *starts.values()]
        if self._is_flat:
            coef, *params = np.split(leaves[0], np.cumsum([n_columns or 0, *sizes[:-1]]))
            parts = [coef, *map(np.reshape, params, (each.shape for each in starts.values()))]
        self.theta = OrderedDict(zip(names, (np.asarray(x, float) for x in parts), strict=True))

    def as_given(self, theta: PyTree) -> PyTree:
        """Other values of theta, in the form of the first argument."""
        leaves, tree = jax.tree.leaves(theta), jax.tree.structure(self._first)
        if self._is_flat:
            return np.concatenate(list(map(np.ravel, leaves)))
        if not self.holds_params:
            return jax.tree.unflatten(tree, leaves[:1])
        places = self._parts(jax.tree.unflatten(tree, range(len(leaves))))
        return jax.tree.unflatten(tree, [leaves[i] for i in np.argsort(np.array(places))])

    def as_theta(self, derivative: PyTree, order: int) -> PyTree:
        """A gradient, or a Hessian's blocks, in theta's structure. A flat array stays as it is."""
        if not order or (parts := self._parts(derivative)) is None:
            return derivative
        blocks = (self.as_theta(each, order - 1) for each in parts)
        return OrderedDict(zip(self.theta, blocks, strict=True))

    def _parts(self, tree: PyTree) -> list[PyTree] | None:
        """[w, *params], if the tree holds them all."""
        params = self._params
        if params and isinstance(tree, Mapping):
            others = [key for key in tree if key not in params]
            if len(others) == 1 and len(tree) == 1 + len(params):
                return [tree[key] for key in (*others, *params)]
        if params and isinstance(tree, tuple | list):
            if len(tree) == 2 and isinstance(tree[1], Mapping) and set(tree[1]) == set(params):
                return [tree[0], *(tree[1][name] for name in params)]
            if len(tree) == 1 + len(params):
                return list(tree)
        return None
