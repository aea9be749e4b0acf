"""Files as R, Excel, Stata, pandas and survey tools export them."""

import re

import numpy as np
import pandas as pd
import pytest

import jaxlogit as jl
from jaxlogit.data.dataset import row_column
from jaxlogit.errors import DataError
from tests.data.loading import loaded, sample_frame, written

FRAME = sample_frame(60)
WANT = loaded(FRAME, "y")


def assert_same(dataset, want=WANT):
    assert dataset.encoding.terms == want.encoding.terms
    np.testing.assert_allclose(dataset.X, want.X, rtol=1e-14)
    np.testing.assert_array_equal(dataset.y, want.y)


@pytest.mark.parametrize(
    "word",
    [
        "NA",
        "N/A",
        "nan",
        "NULL",
        "null",
        "#NULL!",
        ".",
        "?",
        "-",
        "--",
        "None",
        "#DIV/0!",
        "n.a.",
        "(Null)",
    ],
)
@pytest.mark.parametrize("target", ["y", "y ~ C(g)", "g ~ y", "C(g) ~ y", "I(g == 'b') ~ y"])
def test_a_word_for_missing_among_text_is_ambiguous_until_na_values_is_given(
    word, target, tmp_path
):
    path = written(tmp_path, "g,y\n" + "a,0\nb,1\n" * 5 + f"{word},1\n")
    with pytest.raises(DataError, match=f"{re.escape(word)}' in line 12 .*na_values="):
        loaded(path, target, missing="drop")
    assert loaded(path, target, missing="drop", na_values=word).n_dropped == 1
    for none in [], "":
        assert len(loaded(path, target, na_values=none).y) == 11


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float64", "category", "object", "str"])
def test_a_listed_number_is_missing_in_any_type_of_column(dtype):
    frame = pd.DataFrame({"x": [1, -999.9, 2, 3], "y": [0, 1, 1, 0]}).astype({"x": dtype})
    assert loaded(frame, "y", na_values=[-999.9], missing="drop").kept.tolist() == [1, 0, 1, 1]


def test_a_listed_number_is_missing_in_arrays_too():
    X = np.float32([1, -999.9, 2, 3])
    dataset = loaded(X, [0, 1, 1, -9], na_values=[-999.9, -9], missing="drop")
    assert dataset.kept.tolist() == [1, 0, 1, 0]
    assert dataset.encoding.design(X).complete.tolist() == [1, 0, 1, 1]


@pytest.mark.parametrize("columns", [["a", "b", "y"], ["g", "a", "y"], ["g", "g"]])
def test_a_file_without_a_header_loses_no_row(columns, tmp_path):
    path = written(tmp_path, FRAME[columns].to_csv(header=False, index=False))
    with pytest.raises(DataError, match=r"looks like data.*header=False"):
        loaded(path, FRAME.y[1:].to_numpy())
    dataset = loaded(path, FRAME.y, header=False)
    assert_same(dataset, loaded({f"x{j}": FRAME[x] for j, x in enumerate(columns)}, FRAME.y))
    np.testing.assert_array_equal(dataset.encoding.design(path).X, dataset.X)


def test_numbers_can_be_names(tmp_path):
    rows = "1,2,0\n3,1,1\n"
    assert loaded(written(tmp_path, "2019,2020,y\n" + rows), "y").encoding.terms == ("2019", "2020")
    assert loaded(written(tmp_path, "0,1,2\n" + rows), 2).encoding.terms == ("0", "1")
    assert len(loaded(written(tmp_path, "5,10,20\n" + rows), "20", header=True).y) == 2


@pytest.mark.parametrize("separator", ["\t", ",", ", "])
@pytest.mark.parametrize(("first", "second"), [(100, 900), (3, 4), (3, 20)])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_stray_quote_never_swallows_rows(separator, first, second, place, tmp_path):
    rows = [["x", "y"], *([str(j), str(j % 2)] for j in range(1200))]
    for j, row in enumerate(rows):
        row.insert(place, '"open' if j in (first, second) else "note" + "s" * bool(j))
    path = written(tmp_path, "\n".join(map(separator.join, rows)))
    with pytest.raises(DataError, match=f"Line {first + 1} .* unclosed quote"):
        loaded(path, "y ~ x")


@pytest.mark.parametrize(
    "text",
    [
        'x\ty\tn\tm\n1\t0\t"nail\n2\t1\n3\t1\t"b\n4\t0\ta\n',
        'x,n,y\n1,"nail,0\n?,ok,1\n3,5" nail,1\n4,a,0\n',
        'x,n,y\n1,"nail,0\n2,ok,1\n',
    ],
)
def test_a_stray_quote_is_found_among_uneven_rows_or_alone(text, tmp_path):
    with pytest.raises(DataError, match=r"[Ll]ine 2\b.* unclosed quote"):
        loaded(written(tmp_path, text), "y ~ x")


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("columns", [["y", "note"], ["note", "y"], ["x", "note", "y"]])
def test_a_quoted_cell_may_span_lines(columns, separator, tmp_path):
    notes = ["Dear all, hello\nwell, yes, and no", f"a{separator}b\nc{separator}d", "fine"]
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [0, 1, 1], "note": notes})[columns]
    path = written(tmp_path, frame.to_csv(index=False, sep=separator))
    assert loaded(path, "y ~ 1").y.tolist() == [0, 1, 1]


def test_row_names_beside_text_are_no_header_under_a_title(tmp_path):
    path = written(tmp_path, "g,y\nMazda,a,no\nFiat,b,yes\nFord,b,yes\n")
    assert loaded(path, "y").X.tolist() == [[0], [1], [1]]


@pytest.mark.parametrize("names", [range(1, 61), [f"car {j}" for j in range(60)]])
def test_the_row_names_of_write_table_are_an_index(names, tmp_path):
    text = FRAME.set_axis(names).to_csv(index_label=False)
    assert_same(loaded(written(tmp_path, text), "y"))


def test_the_advice_for_notes_under_a_header_is_right_and_lines_keep_their_numbers(tmp_path):
    header, *rows = FRAME.to_csv(index=False).splitlines()
    notes = ['Ill?,"How tall,\nin metres?",Weight,Colour,Children', "Q1,Q2,Q3,Q4,Q5"]
    path = written(tmp_path, "\n".join(["Survey", header, *notes, *rows]))
    with pytest.raises(DataError, match=r"skip=\[0, 2, 3\]"):
        loaded(path, "y", skip=1)
    assert_same(loaded(path, "y", skip=[0, 2, 3]))
    path = written(tmp_path, "x,y\nnote,note\n1,0\nnote,note\n2,1\n,1\n")
    with pytest.raises(DataError, match=r"missing value .* line 6"):
        loaded(path, "y", skip=[1, 3])


@pytest.mark.parametrize(
    "ids",
    [
        ["00012", "12", "K1A0B1"],
        ["1.1", "1.10", "2"],
        ["1.00001", "1.000010", "2"],
        ["-1.1", "-1.10", "2"],
        ["12E3", "12000", "2"],
        [str(2**60), str(2**60 + 1), "7"],
    ],
)
def test_identifiers_stay_as_they_are_written(ids, tmp_path):
    cells = np.r_[np.resize(ids[:2], 2999), ids[2:]]
    frame = pd.DataFrame({"id": cells, "x": np.arange(3000), "y": np.arange(3000) % 2})
    path = written(tmp_path, frame.to_csv(index=False))
    groups = row_column(loaded(path, "y ~ x", memory_limit="500kB"), "id", "cluster")
    assert list(map(str, groups)) == cells.tolist()
    assert len(loaded(path, "y ~ C(id)").encoding.terms) == 2


def test_identifiers_are_read_when_named_unless_the_file_has_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, "a,b,y\n1,u,0\n2,v,\n\n3,w,1\n")
    dataset = loaded("data.csv", "y ~ 1", missing="drop")
    monkeypatch.chdir("..")
    assert row_column(dataset, "a", "cluster").tolist() == [1, 3]
    written(tmp_path, "a,b,y\n3,w,1\n1,u,0\n")
    with pytest.raises(DataError, match="has changed or gone"):
        row_column(dataset, "b", "cluster")


@pytest.mark.parametrize(
    "levels", [["+", "-"], ["++", "+", "-"], ["none", "low"], ["unknown", "*"]]
)
def test_signs_and_plain_words_are_levels(levels, tmp_path):
    path = written(tmp_path, "g,y\n" + "".join(f"{x},0\n{x},1\n" for x in levels))
    assert loaded(path, "y").encoding.variables == {"g": tuple(sorted(levels))}


@pytest.mark.parametrize("coding", ['levels=["None", "Mild"]', 'contr.treatment("None")'])
def test_a_word_that_the_formula_names_is_a_level(coding, tmp_path):
    path = written(tmp_path, "g,y\nMild,0\nNone,1\n")
    assert loaded(path, f"y ~ C(g, {coding})").X.tolist() == [[1], [0]]


def test_all_doubtful_words_are_named_at_once(tmp_path):
    path = written(tmp_path, "g,h,y\n" + "a,c,0\nb,d,1\n" * 5 + "NA,c,1\na,None,0\n?,d,0\n")
    with pytest.raises(DataError, match=r"'\?' in line 14 .* same goes for 'NA', 'None'"):
        loaded(path, "y")
    dataset = loaded(path, "y", na_values=["NA", "?"], missing="drop")
    assert dataset.encoding.variables == {"g": ("a", "b"), "h": ("None", "c", "d")}


@pytest.mark.parametrize(("order", "ordered"), [([2, 1], False), ([1, 0], True), ([1, 2], True)])
def test_an_order_that_parquet_has_lost_is_asked_for(order, ordered, tmp_path):
    frame = FRAME.assign(y=pd.Categorical.from_codes(FRAME.y, order, ordered))
    frame.to_parquet(path := tmp_path / "study.parquet")
    with pytest.raises(DataError, match=r"does not keep their order.*C\(y, levels="):
        loaded(path, "y")
    assert_same(loaded(path, "y", positive=order[1]))
    assert_same(loaded(path, f"C(y, levels={order}) ~ ."))


def test_files_that_disagree_on_the_order_of_classes_are_refused(tmp_path):
    y = pd.Categorical.from_codes(FRAME.y, ["well", "ill"])
    FRAME.assign(y=y)[:30].to_parquet(tmp_path / "1.parquet")
    FRAME.assign(y=y.reorder_categories(["ill", "well"]))[30:].to_parquet(tmp_path / "2.parquet")
    with pytest.raises(DataError, match=r"order differs.*positive="):
        loaded(tmp_path, "y")
    assert_same(loaded(tmp_path, "y", positive="ill"))


def test_a_whole_number_is_one_level_with_or_without_its_point(tmp_path):
    path = written(tmp_path, "k,y\n10,0\n10.0,1\n9,1\n")
    assert loaded(path, "y ~ C(k)").encoding.variables == {"k": (9, 10)}


def test_an_indicator_in_parquet_needs_no_order(tmp_path):
    FRAME.astype({"y": "category"}).to_parquet(path := tmp_path / "study.parquet")
    assert_same(loaded(path, "y"))


def test_plain_numbers_name_groups_as_numbers_and_gaps_are_no_group(tmp_path):
    dataset = loaded(written(tmp_path, "a,b,c,y\n10,1,u,0\n9,NA,NA,1\n"), "y ~ 1")
    assert row_column(dataset, "a", "folds").tolist() == [10, 9]
    for name, message in ("b", "missing value"), ("c", "na_values="):
        with pytest.raises(DataError, match=message):
            row_column(dataset, name, "cluster")


@pytest.mark.parametrize(
    "top",
    ["10+", "10 or more", "10+ children", "10more", ">9", "≥ 10", "more", "10 times or greater"],
)
def test_a_count_with_an_open_end_is_a_category_in_order(top, tmp_path):
    counts = ["0", "1", "2", "9", top]
    frame = pd.DataFrame({"children": counts * 12, "y": FRAME.y})
    for data in frame, written(tmp_path, frame.to_csv(index=False)):
        assert loaded(data, "y").encoding.variables == {"children": tuple(counts)}


@pytest.mark.parametrize("cells", [[*map(str, range(60, 89)), "90+"], ["1.5", "2.5", "<1"]])
def test_a_measurement_with_an_open_end_is_no_category(cells):
    with pytest.raises(DataError, match="Replace it with the number"):
        loaded({"x": np.resize(cells, 600), "y": np.arange(600) % 2}, "y")


@pytest.mark.parametrize("pattern", ["", "*/*.parquet"])
@pytest.mark.parametrize("column", ["g", "k"])
def test_a_parquet_folder_is_what_pandas_reads(pattern, column, tmp_path):
    FRAME.set_axis(pd.Index(np.arange(60) ** 2, name="id")).to_parquet(
        folder := tmp_path / "run=1", partition_cols=[column]
    )
    written(folder, "", "_SUCCESS")
    dataset, frame = loaded(folder / pattern, "y"), pd.read_parquet(folder)
    assert_same(dataset, loaded(frame, "y"))
    assert dataset.encoding.variables[column] is not None
    np.testing.assert_array_equal(row_column(dataset, "id", "cluster"), frame.index)


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 1805, 2), pd.Index(np.arange(900) ** 2)])
def test_a_named_index_is_a_column_only_where_it_is_named(index, tmp_path):
    frame = sample_frame(900).set_axis(index.rename("id")).astype({"k": "category"})
    frame.to_parquet(path := tmp_path / "indexed.parquet")
    for data in frame, path:
        assert_same(loaded(data, "y"), loaded(frame.reset_index(drop=True), "y"))
        np.testing.assert_array_equal(loaded(data, "y ~ id", memory_limit="50kB").X[:, 0], index)


def test_a_workbook_takes_the_rules_of_a_csv_file(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        FRAME.to_excel(book, sheet_name="Plain", index=False)
        pd.DataFrame(["A title"]).to_excel(book, sheet_name="Titled", header=False, index=False)
        FRAME.to_excel(book, sheet_name="Titled", index=False, startrow=2, startcol=1)
    assert_same(loaded(path, "y"))
    assert_same(loaded(path, "y", decimal=",", thousands="."))
    with pytest.raises(DataError, match=r"title .* skip=2"):
        loaded(path, "y", sheet="Titled")
    assert_same(loaded(path, "y", sheet="Titled", skip=2))
    with pytest.raises(DataError, match=r"no sheet 'Plan'\. Did you mean 'Plain'"):
        loaded(path, "y", sheet="Plan")


@pytest.mark.parametrize("version", [114, 118])
def test_a_labelled_stata_code_may_be_missing_or_share_its_label(version, tmp_path):
    frame = FRAME.assign(k=[1, 2, 3, 9] * 15, age=np.arange(40, 100))
    labels = {"k": {1: "low", 2: "other", 3: "other", 9: "refused"}, "age": {99: "refused"}}
    frame.to_stata(path := tmp_path / "study.dta", value_labels=labels, version=version)
    dataset = loaded(path, "y ~ k", na_values=[9], missing="drop")
    assert dataset.encoding.terms == ("k[T.other (2)]", "k[T.other (3)]")
    assert dataset.n_dropped == 15
    dataset = loaded(path, "y ~ k", na_values="other", missing="drop")
    assert (dataset.encoding.terms, dataset.n_dropped) == (("k[T.refused]",), 30)
    ages = loaded(path, "y ~ age", na_values=[99], missing="drop").X
    assert ages[:, 0].tolist() == list(range(40, 99))


def test_stata_labels_keep_their_order(tmp_path):
    labels = {"y": {0: "well", 1: "ill"}, "k": {1: "low", 2: "mid", 10: "high"}}
    frame = FRAME.assign(age=np.arange(40, 100))
    frame.to_stata(path := tmp_path / "study.dta", value_labels=labels | {"age": {99: "refused"}})
    dataset = loaded(path, "y ~ a + k")
    assert dataset.encoding.terms == ("a", "k[T.mid]", "k[T.high]")
    assert dataset.encoding.positive == "ill"
    with pytest.raises(DataError, match="mostly numbers, but has 'refused'"):
        loaded(path, "y ~ age")
    ages = loaded(path, "y ~ age", na_values="refused", missing="drop").X
    assert ages[:, 0].tolist() == list(range(40, 99))


@pytest.mark.parametrize(
    ("name", "message"), [("a.xlsx", "damaged"), ("a.dta", "a.dta"), ("a.sav", "are not read")]
)
def test_other_files_are_not_blamed_on_their_encoding(name, message, tmp_path):
    with pytest.raises(DataError, match=message):
        loaded(written(tmp_path, b"\xd0\xcf\x11\xe0" * 9, name), "y")


def test_habits_from_other_libraries_get_the_right_hint():
    with pytest.raises(DataError, match="data come first"):
        jl.fit("y ~ a", FRAME)
    with pytest.raises(ValueError, match=r"fit\.summary\(cluster="):
        jl.fit(FRAME, "y ~ a", cluster="g")
