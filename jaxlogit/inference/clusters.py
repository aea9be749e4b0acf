"""The `cluster` keyword, as a code for each row."""

import numpy as np

from jaxlogit.data.labels import factorize
from jaxlogit.engine.estimate import Estimate
from jaxlogit.engine.grouping import group_values


def clusterings(estimate: Estimate, cluster: object) -> list[np.ndarray]:
    """Return for each way of clustering 0 to G - 1 by row, and -1 where a row has no weight."""
    weight = estimate.source.values(0, len(estimate.problem.dataset.y)).filled()[1]
    found = []
    for column in () if cluster is None else columns_of(cluster):
        codes, used = np.full(len(weight), -1), weight > 0
        codes[used] = factorize(group_values(estimate.problem.dataset, column, "cluster")[used])[1]
        found.append(codes)
    if len(found) > 2 or (cluster is not None and not found):
        raise ValueError(f"cluster takes one column or two, not {len(found)}.")
    return found


def cluster_codes(estimate: Estimate, cluster: object, purpose: str) -> np.ndarray:
    """Return the one clustering that some methods are limited to."""
    first, *others = clusterings(estimate, cluster)
    if others:
        raise ValueError(f"{purpose} takes one column of clusters. Two-way ones are for errors.")
    return first


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the clustering whose clusters are the pairs of these that occur."""
    codes, used = np.full(len(first), -1), first >= 0
    codes[used] = np.unique((first * (second.max() + 1) + second)[used], return_inverse=True)[1]
    return codes


def columns_of(given: object) -> list[object]:
    """Return the columns in a name or an array, a list of those, or a table."""
    if hasattr(given, "columns"):
        return [given[name] for name in given.columns]  # type: ignore[index]
    if isinstance(given, np.ndarray) and given.ndim == 2:
        return list(given.T)
    if not isinstance(given, list | tuple) or len(given) > 3:  # which holds the rows' labels
        return [given]
    return list(given) if all(isinstance(x, str) or np.ndim(x) for x in given) else [given]
