import numpy as np
import pandas as pd
import pytest

from jaxlogit.data.dataset import row_column
from jaxlogit.errors import DataError
from tests.data.loading import loaded, written

GERMAN = {"decimal": ",", "thousands": "."}


@pytest.mark.parametrize(
    ("cell", "marks", "value"),
    [
        ("-1.234.567,5", GERMAN, -1234567.5),
        ("2607,21", GERMAN, 2607.21),
        ("1,234.5", {"thousands": ","}, 1234.5),
        ("12 000", {"thousands": " "}, 12000),
        *((cell, GERMAN, None) for cell in ["2607.21", "2607.215", "0.125", "2.5", "1,234.567"]),
        *((cell, {"thousands": ","}, None) for cell in ["1,5", "1.234,567", "1,2345"]),
    ],
)
def test_thousands_come_in_groups_of_three(cell, marks, value, tmp_path):
    path = written(tmp_path, f"x;y\n{cell};0\n2;1\n3;0\n")
    if value is None:
        with pytest.raises(DataError, match=f"'{cell}' in line 2.*three digits"):
            loaded(path, "y", **marks)
    else:
        assert loaded(path, "y", **marks).X[:, 0].tolist() == [value, 2, 3]


def test_a_point_that_may_mark_thousands_is_not_guessed(tmp_path):
    path = written(tmp_path, "x;z;y\n1.250;1.25;0\n900;9;1\n12.000;1.125;0\n")
    with pytest.raises(DataError, match=r"'x' .* '12\.000', whose point may mark thousands"):
        loaded(path, "y ~ x")
    assert loaded(path, "y ~ x", **GERMAN).X[:, 0].tolist() == [1250, 900, 12000]
    assert loaded(path, "y ~ x", thousands=",").X[:, 0].tolist() == [1.25, 900, 12]
    assert loaded(path, "y ~ z").X[:, 0].tolist() == [1.25, 9, 1.125]


def test_an_empty_column_is_called_empty(tmp_path):
    with pytest.raises(DataError, match=r"'note' is empty, with 3 missing values.*formula"):
        loaded(written(tmp_path, "x,note,y\n,,0\n2,,1\n3,,0\n"), "y")


@pytest.mark.parametrize(
    ("text", "target", "expected"),
    [
        ("x,z\n1,2\n,\n\n3,4\n,\n\n", "y ~ x + z", [1, np.nan, 3]),
        ("x\n1\n\n3\n\n", "y ~ x", [1, np.nan, 3]),
        ('x\n1\n""\n', "y ~ x", [1, np.nan]),
    ],
)
def test_an_empty_row_keeps_its_place_in_prediction(text, target, expected, tmp_path):
    encoding = loaded({"x": [1, 2], "z": [3, 4], "y": [0, 1]}, target).encoding
    design = encoding.design(written(tmp_path, text))
    np.testing.assert_array_equal(np.where(design.complete, design.X[:, 0], np.nan), expected)


def test_a_column_dropped_to_save_memory_can_still_name_clusters(tmp_path):
    frame = pd.DataFrame(np.arange(40_000).reshape(1000, 40) % 7).add_prefix("x")
    frame.to_csv(path := tmp_path / "wide.csv", index=False)
    dataset = loaded(path, "x0 ~ x1", memory_limit="200kB")
    assert "x2" not in dataset.table
    np.testing.assert_array_equal(row_column(dataset, "x2", "cluster"), frame.x2)
