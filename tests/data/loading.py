"""Shared by the tests of the data layer."""

import numpy as np
import pandas as pd

from jaxlogit.data.load import load
from jaxlogit.options import DataOptions


def loaded(data, target, **options):
    with load(data, target, DataOptions(**options)) as dataset:
        return dataset


def sample_frame(n=300, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.integers(2, size=n),
            "a": rng.normal(size=n),
            "b": rng.uniform(1, 2, n),
            "g": rng.choice(["red", "green", "blue"], n),
            "k": rng.choice([1, 2, 10], n),
        }
    )


def written(folder, text, name="data.csv"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path
