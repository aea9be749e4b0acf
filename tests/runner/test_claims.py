import numpy as np
import pandas as pd
import pytest

from jaxlogit.runner.aggregate import mean_and_error, monte_carlo_error
from jaxlogit.runner.claims import judge
from jaxlogit.runner.schema import Expect

RUNS = pd.DataFrame(
    {
        "solver": ["a"] * 4 + ["b"] * 4,
        "n": [10, 10, 20, 20] * 2,
        "seed": [0, 1] * 4,
        "gap": [1.0, 2, 3, 6, 0, 0.5, 0.5, 1],
        "bias": [0.0, 0, 0, 0, 0, 0, np.nan, 0],
    }
)
A, B = {"solver": "a"}, {"solver": "b"}


@pytest.mark.parametrize(
    ("expect", "measured", "ok"),
    [
        ({"where": A, "below": 7}, 6, True),
        ({"where": A, "below": 6}, 6, False),
        ({"where": A, "above": 1.5}, 1, False),
        ({"where": A, "near": 3, "within": 3}, 6, True),
        ({"where": {"solver": ["a", "b"], "n": 10}, "statistic": "max", "below": 3}, 2, True),
        ({"where": A, "statistic": "mean", "above": 2, "below": 2.5}, 3, False),
        ({"where": A, "statistic": "range", "above": 4}, 5, True),
        ({"where": B, "relative_to": A, "statistic": "mean", "below": 0.2}, 1 / 6, True),
        ({"where": B, "statistic": "crossing", "along": "n", "below": 16}, 15, True),
        ({"where": A, "statistic": "crossing", "along": "n", "below": 99}, np.nan, False),
        ({"where": {"solver": "c"}, "below": 99}, np.nan, False),
        ({"relative_to": {"n": 3}, "statistic": "mean", "below": 99}, np.nan, False),
        ({"metric": "bias", "below": 99}, np.nan, False),
        ({"metric": "bias", "statistic": "min", "below": 99}, np.nan, False),
    ],
)
def test_claims(expect, measured, ok):
    claim = judge(Expect(**{"metric": "gap"} | expect), RUNS)
    assert claim.ok is ok
    assert claim.measured == pytest.approx(measured, nan_ok=True)


def test_the_monte_carlo_error_counts_seeds_and_not_runs():
    values = np.random.default_rng(0).normal(size=30)
    runs = pd.DataFrame({"seed": np.tile(np.arange(30), 4), "gap": np.tile(values, 4)})
    error = values.std(ddof=1) / np.sqrt(30)
    assert mean_and_error(runs, "gap") == pytest.approx((values.mean(), error))
    assert monte_carlo_error(runs, lambda own: own.gap.mean()) == pytest.approx(error)
