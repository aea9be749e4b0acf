import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxlogit.data.checks import dense
from jaxlogit.data.dataset import row_column
from jaxlogit.errors import DataError
from tests.data.loading import loaded, sample_frame

FRAME = sample_frame()


def with_column(cells):
    return {"y": np.arange(len(cells)) % 2, "x": cells}


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).with_columns(pl.col("g").cast(pl.Categorical)).lazy(),
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.to_records(index=False),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype(str),
        lambda frame: frame.set_index(np.zeros(len(frame))),
        lambda frame: frame.reset_index(names="Unnamed: 0").rename(columns={"y": " Y "}),
    ],
)
def test_every_kind_of_table_gives_the_same_design(convert):
    dataset = loaded(convert(FRAME), "y")
    assert dataset.encoding.terms == ("a", "b", "g[T.green]", "g[T.red]", "k")
    want = np.c_[FRAME.a, FRAME.b, FRAME.g == "green", FRAME.g == "red", FRAME.k]
    np.testing.assert_array_equal(dataset.X, want)
    np.testing.assert_array_equal(dataset.y, FRAME.y)
    np.testing.assert_array_equal(dataset.encoding.design(convert(FRAME)).X, want)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_numeric_frame_is_shared_yet_safe_from_later_edits(dtype):
    frame = pd.DataFrame(np.ones((4, 3), dtype), columns=list("abc")).assign(y=[0, 1, 0, 1])
    dataset = loaded(frame, "y")
    assert dataset.X.dtype == dtype
    assert np.shares_memory(dataset.X, frame["a"].to_numpy())
    frame.iloc[0, 0] = 9
    assert dataset.X[0, 0] == dataset.table.a[0] == 1


def test_polars_integers_of_128_bits():
    columns = {"y": [0, 1], "small": [3, 4], "big": [10**30, 10**30 + 1]}
    table = pl.DataFrame(columns, dict.fromkeys(columns, pl.Int128))
    dataset = loaded(table, "y ~ small + C(big)")
    assert (dataset.X.tolist(), dataset.encoding.classes.tolist()) == ([[3, 0], [4, 1]], [0, 1])
    assert loaded(table["small"], table["y"]).X.tolist() == [[3], [4]]


def test_row_columns_are_not_predictors():
    dataset = loaded(FRAME, "y", counts="K", offset="a", weights=FRAME.b)
    assert dataset.encoding.terms == ("b", "g[T.green]", "g[T.red]")
    for got, want in (dataset.counts, "k"), (dataset.offset, "a"), (dataset.weights, "b"):
        np.testing.assert_array_equal(got, FRAME[want])


def test_only_complete_rows_count():
    frame = pd.DataFrame(
        {
            "y": ["u", "v", None, "u", "v", "w"],
            "x": [1, 3, 50, 70, 8, None],
            "g": ["a", "b", "c", " ", "a", "d"],
            "unused": [None, 1, 2, 3, 4, 5],
            "site": list("pqrstu"),
        }
    )
    dataset = loaded(frame, "y ~ center(x) + g", missing="drop", weights=np.arange(1, 7))
    assert dataset.X.tolist() == [[-3, 0], [-1, 1], [4, 0]]
    assert dataset.encoding.classes.tolist() == ["u", "v"]
    assert (dataset.n_dropped, dataset.weights.tolist()) == (3, [1, 2, 5])
    assert row_column(dataset, "Site", "cluster").tolist() == ["p", "q", "t"]
    with pytest.raises(DataError, match="folds has a missing value in row 0"):
        row_column(dataset, "unused", "folds")
    with pytest.raises(DataError, match=r"'y' has a missing value .* row 2 .*drop"):
        loaded(frame, "y ~ x + g")


def test_a_number_can_be_declared_missing():
    assert loaded(with_column([1, 2, -99, 4]), "y", na_values=[-99], missing="drop").n_dropped == 1


def test_a_categorical_keeps_its_order_and_loses_unused_levels():
    x = pd.Categorical(["low", "high"] * 2, ["none", "low", "high"])
    assert loaded(with_column(x), "y").encoding.variables == {"x": ("low", "high")}


@pytest.mark.parametrize(
    "levels",
    [
        ["25-34", "35-44", "75+"],
        ["1st", "4th", "5th"],
        ["0-39g/day", "120+"],
        ["EU", "NA"],
        ["(0,5]", "(5,10]"],
    ],
)
def test_labels_with_digits_are_levels(levels):
    assert set(loaded(with_column(levels * 6), "y").encoding.variables["x"]) == set(levels)


def test_text_is_trimmed_and_normalised():
    dataset = loaded(with_column(["caf\u00e9", " cafe\u0301", "iced\xa0tea ", "iced tea"]), "y")
    assert dataset.X[:, 0].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "x3", "4"], "mostly numbers, but has 'x3' in row 2"),
        (["1,5", "2,5", "3", "4,25"], "decimal="),
        (["$1", "$2", "$3", "$4"], r"Remove the '\$'"),
        (["1 kg", "2.5 kg", "3 kg", "4 kg"], "Remove the 'kg'"),
        (["?"] * 70 + [str(k) for k in range(30)], r"many different numbers, but also '\?'"),
        (["02134", "10001"] * 2, "looks like codes"),
        ([f"id{k}" for k in range(30)], "identifier"),
        (["red.", "red", "blue", "blue"], "final stop"),
        (["1", "2", "3", "2-3"], "mostly numbers"),
        (["Red", "red", "blue", "blue"], "letter case"),
        (pd.to_datetime(["2020-01-01", "2021-01-01"] * 2), "dtype datetime"),
    ],
)
def test_doubtful_text_is_refused_unless_declared(cells, message):
    with pytest.raises(DataError, match=message):
        loaded(with_column(cells), "y")
    assert len(loaded(with_column(cells), "y ~ C(x)").encoding.terms) == len(set(cells)) - 1


@pytest.mark.parametrize(
    ("data", "target", "options", "message"),
    [
        (FRAME, "yy", {}, "no column 'yy'. Did you mean 'y'"),
        (FRAME.add_suffix(" 1"), "`y 1` ~ a", {}, "no column 'a'.*backticks"),
        (FRAME, "a", {}, "continuous"),
        (FRAME, "y", {"weights": "a"}, "weights is negative"),
        (FRAME, "y", {"weights": "g"}, "'g' must hold numbers"),
        (FRAME, "y", {"weights": np.ones(301)}, "300 rows, but weights has 301"),
        (FRAME, FRAME.y[:7], {}, "300 rows, but target has 7"),
        (FRAME[:0], "y", {}, "no rows"),
        (FRAME.assign(a=np.nan), "y", {"missing": "drop"}, "no rows .* 'a' has the most empty"),
        (FRAME.assign(k=0), "y", {"counts": "k"}, "are zero"),
        (FRAME.assign(b=np.inf), "y", {"missing": "drop"}, "'b' is infinite"),
        (FRAME.rename(columns={"a": "b"}), "y", {}, "duplicate columns named 'b'"),
        ({"y": [0, 1], "x": [1]}, "y", {}, "equal length"),
        (with_column([[1], [2]]), "y", {}, "nested"),
        ({"y": ["no", "yes", "NA"]}, "y", {}, "label 'NA'.*na_values"),
        ({"y": ["no", "yes", "Yes"]}, "y", {}, "letter case"),
        ({}, "y", {}, "empty"),
    ],
)
def test_bad_tables_are_named(data, target, options, message):
    with pytest.raises(DataError, match=message):
        loaded(data, target, **options)


def test_a_huge_design_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr("jaxlogit.data.memory.available_memory", lambda: 10**8)
    with pytest.raises(DataError, match=r"5,000 rows and 4,000 columns .* too large for memory"):
        loaded(with_column(np.arange(5000)), "y ~ bs(x, df=200):poly(x, 20)")
    with pytest.raises(DataError, match="5,000 rows of 4,999 columns are too large for memory"):
        dense(loaded(with_column(np.arange(5000)), "y ~ C(x)").X)
    with pytest.raises(DataError, match="too large for memory"):
        loaded(with_column(np.arange(5000)), "y ~ C(x):C(x + 1)")
