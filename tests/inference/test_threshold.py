import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom, binomtest, norm

from jaxlogit.inference.threshold import Choices

# A population of scores, fine enough that a sample has few ties, whose truth is known exactly.
P = expit(3 * norm.ppf(np.linspace(0, 1, 20_002)[1:-1]))
TRUTHS = {
    "calibrated": P,
    "overconfident": expit(np.log(P / (1 - P)) / 2 - 0.5),
    "wrong at the top": np.where(P > 0.998, 0.3, P),
    "just short everywhere": np.full(len(P), 0.795),
}
RUNS = 400
MOST_MISSES = binom.ppf(0.99, RUNS, 0.05)


def simulate(truth, goal, confidence=0.95, n=300, negative_weight=1):
    """The true precision and recall of the threshold from each sample that gives one."""
    rng, found = np.random.default_rng(0), []
    for _ in range(RUNS):
        rows = rng.integers(len(P), size=n)
        y = rng.random(n) < truth[rows]
        weights = np.where(y, 1.0, negative_weight)
        kept = rng.random(n) < 1 / weights
        choices = Choices.of(P[rows][kept], y[kept], weights=weights[kept])
        if (index := getattr(choices, f"for_{goal}")(0.8, confidence)) is not None:
            flagged = truth[choices.thresholds[index] < P]
            found.append((flagged.mean(), flagged.sum() / truth.sum()))
    return dict(zip(["precision", "recall"], np.reshape(found, (-1, 2)).T, strict=True))


@pytest.mark.parametrize("truth", TRUTHS)
@pytest.mark.parametrize("goal", ["precision", "recall"])
def test_the_requirement_holds_on_new_data(goal, truth):
    assert (simulate(TRUTHS[truth], goal)[goal] < 0.8).sum() <= MOST_MISSES


def test_without_confidence_it_misses_about_half_the_time():
    assert (simulate(P, "precision", confidence=None)["precision"] < 0.8).mean() > 0.4


def test_a_few_hundred_rows_give_a_useful_threshold():
    recall = simulate(P, "precision")["recall"]
    assert len(recall) > 0.8 * RUNS
    assert np.median(recall) > 0.75


@pytest.mark.parametrize("truth", ["calibrated", "just short everywhere"])
def test_it_holds_when_negatives_were_undersampled(truth):
    found = simulate(TRUTHS[truth], "precision", n=1500, negative_weight=10)
    assert (found["precision"] < 0.8).sum() <= MOST_MISSES


def test_false_alarms_at_the_very_top_do_not_end_the_search():
    y = np.repeat([0, 1, 0], [3, 147, 150])
    choices = Choices.of(np.linspace(0.99, 0.01, 300), y)
    assert choices.recall.observed[choices.for_precision(0.9, 0.95)] == 1


def test_recall_needs_the_textbook_number_of_positives():
    def attained(positives):
        y = np.repeat([1, 0], [positives, 5])
        return Choices.of(np.linspace(0.9, 0.1, len(y)), y).for_recall(0.95, 0.95) is not None

    assert (attained(58), attained(59)) == (False, True)


def test_intervals_are_clopper_and_pearsons_whatever_the_scale_of_the_weights():
    p, share, trials = np.array([0.8, 0.2]), np.array([0.75, 0.1]), np.array([40.0, 100.0])
    choices = Choices.of(p, share, trials, weights=np.full(2, 1e-3))
    exact = binomtest(30, 40).proportion_ci(0.9)
    assert choices.precision.at(1).interval(0.9) == pytest.approx(tuple(exact))
    assert choices.recall.at(1).interval(0.9) == pytest.approx(tuple(exact))


def test_costs_find_the_minimum_of_a_search_by_hand():
    rng = np.random.default_rng(1)
    p = rng.random(200).round(2) + 1e-3
    y = rng.random(200) < p

    def cost(threshold):
        return np.sum(np.where(p > threshold, ~y, 4 * y))

    choices = Choices.of(p, y)
    assert cost(choices.thresholds[choices.for_costs(1, 4)]) == min(map(cost, [0, *p]))
    assert choices.thresholds[choices.for_costs(1, 0)] >= p[~y].max()


def test_a_probability_of_zero_exceeds_no_threshold():
    choices = Choices.of(np.array([0.9, 0.5, 0.0]), np.array([1, 0, 1]))
    assert choices.for_recall(0.9, None) is None
