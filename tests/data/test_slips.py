"""Tables as an analyst hands them over, slips included."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxlogit as jl
from tests.samples import binary

X, y = binary()
FRAME, LABELS = pd.DataFrame(X, columns=list("abcd")), pd.Series(y)


def test_a_series_in_another_order_is_refused_and_one_with_another_index_is_not():
    shuffled, fit = FRAME.sample(frac=1, random_state=0), jl.fit(FRAME, LABELS)
    for call in (
        lambda: jl.fit(shuffled, LABELS),
        lambda: jl.fit(shuffled, y, weights=LABELS + 1),
        lambda: jl.fit({"a": shuffled.a, "y": LABELS}, "y"),
        lambda: fit.evaluate(shuffled, LABELS),
        lambda: fit.predict(shuffled, offset=LABELS),
    ):
        with pytest.raises(jl.DataError, match="different orders"):
            call()
    assert jl.fit(FRAME.set_axis(FRAME.index + 7), LABELS).loglik == fit.loglik


def test_a_lone_categorical_of_numbers_is_no_slope():
    column = pd.Series(np.arange(len(y)) % 3, dtype="category")
    with pytest.raises(jl.DataError, match="one column of categories"):
        jl.fit(column, y)
    assert jl.fit({"x": column}, y).terms == ("x[T.1]", "x[T.2]")


def test_dates_of_any_type_are_no_categories_unless_declared():
    days = [datetime.date(2020, 1, 1 + row % 2) for row in range(len(y))]
    for table in (
        pl.DataFrame({"day": days}),
        {"day": days},
        {"day": pd.PeriodIndex(days, freq="D")},
        {"day": [datetime.time(day.day) for day in days]},
    ):
        with pytest.raises(jl.DataError, match=r"'day' has dtype .* C\(\)"):
            jl.fit(table, y)
    fit = jl.fit(FRAME.assign(day=days, y=y), "y ~ a + b + c + C(day)")
    assert fit.terms[-1] == "C(day)[T.2020-01-02]"


def test_many_dates_as_text_are_neither_numbers_nor_levels():
    days = pd.date_range("2024-01-01", periods=25)
    for layout in "%d.%m.%Y", "%Y-%m-%d %H:%M", "%m/%d/%y":
        with pytest.raises(jl.DataError, match=r"a date .* y ~ \. - `day`"):
            jl.fit({"day": np.resize(days.strftime(layout).to_numpy(), len(y))}, y)


def test_a_gap_among_plain_numbers_is_named_although_they_are_not_scanned():
    holed, fit = FRAME.assign(b=FRAME.b.mask(FRAME.index == 7)), jl.fit(FRAME, y)
    for call in jl.fit, fit.evaluate, lambda table, _: fit.predict(table):
        with pytest.raises(jl.DataError, match=r"'b' has a missing value .* row 7 "):
            call(holed, y)


def test_a_numbered_column_is_a_target_and_a_dict_of_values_is_a_row():
    fit = jl.fit(pd.DataFrame(np.column_stack([X, y])), 4)
    np.testing.assert_allclose(fit.coef, jl.fit(X, y).coef)
    np.testing.assert_allclose(fit.predict_proba(dict(enumerate(X[0]))), fit.predict_proba(X[:1]))


def test_few_clusters_are_noted():
    fit = jl.fit(X, y)
    assert "only 3 clusters" in str(fit.summary(cluster=np.arange(len(y)) % 3))
    assert not fit.summary(cluster=np.arange(len(y)) % 20).notes


def test_the_objective_is_the_mean_loss_plus_the_penalty():
    fit = jl.fit(X, y, penalty=0.1, standardize=False)
    assert fit.objective == pytest.approx(-fit.loglik / len(y) + 0.05 * fit.coef @ fit.coef)


def test_an_invisible_character_makes_no_new_level():
    pasted = np.resize(["a", "b", "a\u200b", "\ufeffb"], len(y))
    assert jl.fit(FRAME[list("abc")].assign(g=pasted), y).terms[3:] == ("g[T.b]",)
