"""Rare events, with heavy-tailed covariates."""

import numpy as np
from scipy.special import expit

SLOPES = np.log([2, 2, 2, 0.5, 0.5])
INTERCEPT = -3.05  # with these slopes, about one row in ten is an event
EVENT_RATE = 0.1
DEGREES = 5  # of freedom, of Student's t


def draw(rng, events_per_variable, training_share):
    """Enough rows for this share of them to hold so many events for each variable."""
    n = round(events_per_variable * len(SLOPES) / EVENT_RATE / training_share)
    X = rng.standard_t(DEGREES, (n, len(SLOPES))) / np.sqrt(DEGREES / (DEGREES - 2))
    y = rng.random(n) < expit(INTERCEPT + X @ SLOPES)
    return X, y, {f"x{j}": slope for j, slope in enumerate(SLOPES)}
