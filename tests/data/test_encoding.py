import json
import pickle

import numpy as np
import pandas as pd
import pytest

from jaxlogit.data.encoding import Encoding
from jaxlogit.data.load import load_held_out
from jaxlogit.errors import DataError
from tests.data.loading import loaded, sample_frame, written

FRAME = sample_frame()
FORMULA = "y ~ poly(a, 2) * g + bs(b, df=4) + C(k) + scale(b)"


def through_json(encoding):
    return Encoding.from_json(json.loads(json.dumps(encoding.to_json(), allow_nan=False)))


@pytest.fixture(scope="module")
def dataset():
    return loaded(FRAME, FORMULA)


@pytest.mark.parametrize("restore", [through_json, lambda e: pickle.loads(pickle.dumps(e))])
def test_a_restored_encoding_codes_any_subset_alike(dataset, restore):
    encoding = restore(dataset.encoding)
    shuffled = FRAME[["k", "g", "b", "a"]].assign(extra="?").astype({"g": "category", "k": float})
    np.testing.assert_array_equal(encoding.design(shuffled[::-1]).X, dataset.X[::-1])
    np.testing.assert_array_equal(encoding.design(shuffled[5:6]).X, dataset.X[5:6])
    assert encoding.design(shuffled[:0]).X.shape == (0, len(encoding.terms))
    assert encoding.variables == {
        "a": None,
        "g": ("blue", "green", "red"),
        "b": None,
        "k": (1, 2, 10),
    }


@pytest.mark.parametrize(
    "y",
    [
        [True, False],
        np.int8([3, 1]),
        np.float32([0.1, 2]),
        ["1", "0"],
        [b"a", b"b"],
        np.array([1, 2], "M8[D]"),
    ],
)
def test_labels_keep_their_type_through_json(y):
    before = loaded([1, 2], y, positive=y[1]).encoding
    after = through_json(before)
    assert repr((after.classes, after.positive)) == repr((before.classes, before.positive))


def test_a_restored_formula_is_checked_again(dataset):
    saved = dataset.encoding.to_json()
    with pytest.raises(ValueError, match="print is not an allowed transform"):
        Encoding.from_json(json.loads(json.dumps(saved).replace("scale(b)", "print(b)")))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (FRAME.assign(g="teal"), "'g' has a level that the fit never saw .'teal'"),
        (FRAME.assign(k=2.5), "'k' has a level that the fit never saw .2.5"),
        (FRAME.drop(columns="b"), "no column 'b'"),
        (FRAME.assign(a="tall"), "'a' must hold numbers, but has 'tall'"),
        (FRAME.reindex([0, -1]), "missing value .* row 1"),
        (np.zeros((2, 4)), "needs a table"),
    ],
)
def test_rows_that_cannot_be_coded_are_refused(dataset, data, message):
    with pytest.raises(DataError, match=message):
        dataset.encoding.design(data)


def test_text_stays_text_in_a_file_of_number_like_levels(tmp_path):
    encoding = loaded({"y": [0, 1, 1], "code": ["007", "7", "X9"]}, "y ~ C(code)").encoding
    assert encoding.design(written(tmp_path, "Code\n7\n007\n")).X.tolist() == [[1, 0], [0, 0]]


def test_incomplete_rows_keep_their_place():
    encoding = loaded(FRAME, "y ~ log(b) + g", offset="a", missing="drop").encoding
    design = encoding.design({"b": [None, 1, 1], "g": ["red", "red", None], "a": [1, 2, 3]})
    assert design.X.tolist() == [[0, 0, 0], [0, 0, 1], [0, 0, 0]]
    assert (design.offset.tolist(), design.complete.tolist()) == ([0, 2, 0], [False, True, False])


def test_an_offset_is_never_forgotten():
    by_name, by_value = (loaded(FRAME, "y ~ b", offset=z).encoding for z in ("a", FRAME.a))
    for encoding, data in (by_name, FRAME[["b"]]), (by_name, FRAME.b.to_numpy()), (by_value, FRAME):
        with pytest.raises(DataError, match=r"offset|no column 'a'"):
            encoding.design(data)
        np.testing.assert_array_equal(encoding.design(data, offset=FRAME.k).offset, FRAME.k)


def test_a_model_of_arrays_takes_a_table_by_name_or_in_order():
    encoding = loaded(np.eye(2), [0, 1]).encoding
    assert encoding.design({"x1": [2], "x0": [1], "id": [0]}).X.tolist() == [[1, 2]]
    assert encoding.design(pd.DataFrame([[1, 2]])).X.tolist() == [[1, 2]]
    for data in {"u": [1]}, [1, 2]:
        with pytest.raises(DataError, match=r"has 1 .* 2"):
            encoding.design(data)


def test_designs_come_in_batches(dataset, tmp_path):
    FRAME.to_csv(path := tmp_path / "new.csv", index=False)
    parts = [part.X for part in dataset.encoding.designs(path, memory_limit="1kB")]
    assert max(part.size for part in parts) <= 1000
    np.testing.assert_allclose(np.concatenate(parts), dataset.X, atol=1e-14)


def test_held_out_rows_use_the_stored_classes():
    encoding = loaded(FRAME, "g ~ a", weights="b").encoding
    red = FRAME[FRAME.g == "red"]
    held_out = load_held_out(encoding, red)
    assert set(held_out.y) == {2}
    np.testing.assert_array_equal(held_out.weights, red.b)
    assert load_held_out(encoding, red[["a", "g"]]).weights is None
    assert load_held_out(encoding, [[1.0]], ["green"]).y.tolist() == [1]
    with pytest.raises(DataError, match=r"never saw .'teal'"):
        load_held_out(encoding, red.assign(g="teal"))


def test_an_unseen_level_can_leave_its_row_incomplete():
    encoding = loaded(FRAME, "y ~ g + C(floor(b))", missing="drop").encoding
    new = {"g": ["red", "teal", None, "red"], "b": [1, 1, 1, 7]}
    design = encoding.design(new, unseen="missing")
    assert (design.complete.tolist(), design.n_unseen) == ([True, False, False, False], 2)


def test_baselines_are_those_of_the_factors_that_drop_a_level():
    encoding = loaded(FRAME, "y ~ 0 + C(a > 0) + g + C(k, Treatment(2))").encoding
    assert encoding.baselines == {"g": "blue", "C(k, Treatment(2))": 2}
