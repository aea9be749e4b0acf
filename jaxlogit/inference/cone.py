"""The convex cone of the non-negative combinations of some unit vectors, its generators."""

import numpy as np

_TOLERANCE = 1e-6  # the distance from the cone that a unit vector may have
_MANY_CELLS = 2**16


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return rows scaled to length 1, and rounded so that multiples of one row become equal."""
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).round(12) + 0.0


def outermost(generators: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Return the distinct generators, those furthest from the axis first."""
    keys = np.vecdot(generators, np.random.default_rng(0).normal(size=len(axis)))
    distinct = np.unique(keys, return_index=True)[1]
    return generators[distinct[np.argsort((generators @ axis)[distinct])]]


def simplified(generators: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Return the edges alone, if there are no more than dimensions; or else all the generators.

    A cut across the axis is then a simplex, whose vertices are the pivots of a QR decomposition
    (Araújo and others, 2001).
    """
    from scipy.linalg import qr

    # The outermost few of a great many usually show that there are more edges.
    few = generators[: 4 * len(axis)]
    if generators.size > max(_MANY_CELLS, few.size) and len(simplified(few, axis)) > len(axis):
        return generators
    heights = np.maximum(generators @ axis, 1e-12)
    edges = generators[qr(generators.T / heights, mode="r", pivoting=True)[1][: len(axis)]]
    return edges if _made_of(edges, generators).all() else generators


def outside(vectors: np.ndarray, generators: np.ndarray) -> np.ndarray:
    """Return which unit vectors lie outside the cone. The outermost generators should be first.

    Non-negative least squares, on a working set of generators, settles one vector. Its proof,
    either a few generators or a separating plane, usually settles many of the others too.
    """
    from scipy.optimize import nnls

    k = generators.shape[1]
    found, pending = np.zeros(len(vectors), bool), np.arange(len(vectors))
    working = np.arange(len(generators)) < 4 * k
    while len(pending):
        edges, vector = generators[working], vectors[pending[0]]
        weights, distance = nnls(edges.T, vector, maxiter=30 * len(edges))
        if distance <= _TOLERANCE:
            settled = _made_of(edges[weights > 0], vectors[pending])
        else:
            normal = (vector - weights @ edges) / distance
            if len(beyond := np.flatnonzero((generators @ normal > 1e-9) & ~working)):
                working[beyond[:k]] = True
                continue
            settled = vectors[pending] @ normal > _TOLERANCE
            found[pending[settled]] = True
        pending = pending[1:][~settled[1:]]
    return found


def _made_of(edges: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return which vectors are non-negative combinations of linearly independent edges."""
    made = np.maximum(vectors @ np.linalg.pinv(edges), 0) @ edges
    return np.asarray(np.linalg.norm(made - vectors, axis=1) <= _TOLERANCE)
