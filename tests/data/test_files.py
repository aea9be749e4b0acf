import gzip

import numpy as np
import pytest

from jaxlogit.data.files.paths import expand
from jaxlogit.errors import DataError
from tests.data.loading import loaded, written

CLEAN = "x,g,y\n1.5,é,no\n1200,b,yes\n-3,é,yes\n"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN, {}),
        *[(CLEAN.replace(",", separator), {}) for separator in (";", "\t", "|", " , ")],
        *[(CLEAN.replace("\n", end), {}) for end in ("\r\n", "\r", "\n\n", ",\n", "\n,,\n")],
        ("\ufeff\n" + CLEAN.replace("y\n", "Y\n"), {}),
        ('"","x","g","y"\n1,1.5, "é",no\n2,1.2e3,b,yes\n3,\u22123,é,yes', {}),
        ("x,g,y\n1.5,é,no,\n1200,b,yes,\n-3,é,yes,\n", {}),
        ("Births, by site\n\n" + CLEAN, {"skip": 1}),
        ("x\xa0,g,y\n1.5,é,no\n1200,b\xa0,yes\n-3,é,yes\n", {}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        ("x;g;y\n1,5;é;no\n1.200;b;yes\n-3;é;yes\n", {"decimal": ",", "thousands": "."}),
        (CLEAN + "#N/A,b,no\nNA,b,no\n2,b,\n", {"missing": "drop"}),
        (CLEAN + "?,b,no\n2,?,no\n", {"missing": "drop", "na_values": "?"}),
    ],
)
def test_spellings_of_a_file_give_one_design(text, options, tmp_path):
    path = written(tmp_path, text)
    dataset = loaded(path, "y", **options)
    assert dataset.encoding.terms == ("x", "g[T.é]")
    assert dataset.X.tolist() == [[1.5, 1], [1200, 0], [-3, 1]]
    assert dataset.encoding.classes[dataset.y].tolist() == ["no", "yes", "yes"]
    design = dataset.encoding.design(path)
    rows = design.X if design.complete is None else design.X[design.complete]
    assert rows[:3].tolist() == dataset.X.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        ("Births\n" + CLEAN, "title .* skip=1"),
        ("Births,,\n,,\n" + CLEAN, "title .* skip=2"),
        (CLEAN.encode("cp1252"), "encoding="),
        (CLEAN.encode("utf-16-le"), "encoding="),
        ("x,x,y\n1,2,0\n", "duplicate"),
        ("1,2,0\n3,4,1\n", "first row must hold the column names"),
        ("x;y\n1,5;0\n2,5;1\n", r"'1,5' in line 2 of .*decimal="),
        (CLEAN + "\n,b,no\n", "'x' has a missing value .* line 6 of"),
        (CLEAN + "1,b\n", "'y' has a missing value .* line 5 of"),
        (CLEAN + "1,b,no\n" * 40 + "1,5,b,no\n", "Line 45 .* no name"),
        (CLEAN + '1,"b,no\n', "unclosed quote"),
        ("x,y\n1,0\n2,1\n3,?\n", r"'y' is mostly numbers, but has '\?'"),
        ("x,y\n1,0\n2,1\n3,inf\n", "target is infinite .* line 4"),
        ("g,x,y\na,1,1\nb,2,1\na,1,0\nTotal,4,2\n", "Line 5 .* row of totals"),
        ("x, kg;y\n1,5;0\n2,5;1\n", "'x, kg' is mostly numbers"),
        ("g,y\n" + "a,no\nb,yes\n" * 20 + "g,y\na,yes\n", "Line 42 .* repeats the header"),
        (b"PAR1 cut short", "Cannot read"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(text, message, tmp_path):
    with pytest.raises(DataError, match=message):
        loaded(written(tmp_path, text), "y")


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ("10 9 NA", [9, 10]),
        ("-1 +1 -1", [-1, 1]),
        ("0 1.0 1", [0.0, 1.0]),
        ("TRUE false True", [False, True]),
        (f"{10**20} {10**20 + 1}", [str(10**20), str(10**20 + 1)]),
        ("01 1 01", ["01", "1"]),
    ],
)
def test_labels_get_their_natural_type(cells, classes, tmp_path):
    path = written(tmp_path, "y\n" + cells.replace(" ", "\n"))
    assert repr(loaded(path, "y", missing="drop").encoding.classes.tolist()) == repr(classes)


def test_a_remembered_skip_is_named_when_it_hides_the_header(tmp_path):
    encoding = loaded(written(tmp_path, "Births\n" + CLEAN), "y", skip=1).encoding
    with pytest.raises(DataError, match=r"no column .* because of skip=1"):
        encoding.design(written(tmp_path, CLEAN))


def test_numbers_are_read_exactly(tmp_path):
    x = [*np.random.default_rng(0).normal(size=200).tolist(), 1.2345e-19]
    text = "x,y\n" + "".join(f"{value:.30f},{j % 2}\n" for j, value in enumerate(x))
    np.testing.assert_allclose(loaded(written(tmp_path, text), "y").X[:, 0], x, rtol=1e-15)


def test_several_files_match_columns_by_name(tmp_path):
    written(tmp_path, gzip.compress(b"Y\tX\n1\t3\n"), "b.tsv.gz")
    written(tmp_path, "x,y\n", "c.csv")
    first = written(tmp_path, "x,y\n1,0\n2,1\n", "a[1].csv")
    assert loaded(tmp_path / "*", "y").X[:, 0].tolist() == [1, 2, 3]
    assert expand(first) == [str(first)]
    with pytest.raises(DataError, match=r"d\.csv has a column that the first file lacks"):
        loaded([first, written(tmp_path, "x,z,y\n1,1,1\n", "d.csv")], "y")
    with pytest.raises(DataError, match=r"e\.csv has no column 'x'"):
        loaded([first, written(tmp_path, "z,y\n1,1\n", "e.csv")], "y")
    for path, message in (tmp_path, "is a folder"), (tmp_path / "*.txt", "No file matches"):
        with pytest.raises(DataError, match=message):
            loaded(path, "y")


def test_a_very_wide_file(tmp_path):
    header = ";".join(f"{'gene' * 100}{j}" for j in range(400))
    path = written(tmp_path, f"y;{header}\n0{';1' * 400}\n1{';2' * 400}\n")
    assert loaded(path, "y").X.sum(axis=1).tolist() == [400, 800]
