"""A model remembers `skip`, and never drops a row of a new file for it."""

import pickle

import numpy as np
import pytest

import jaxlogit as jl
from tests.data.loading import loaded, sample_frame, written

FRAME = sample_frame(60)[["y", "a", "g"]]
HEADER, *ROWS = FRAME.to_csv(index=False).splitlines()
NOTES = ['Ill?,"How tall,\nin metres?",Colour', "Q1,Q2,Q3"]


def lines(folder, *lines):
    return written(folder, "\n".join(lines))


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ g", "y ~ a + g"])
@pytest.mark.parametrize("title", [[], ["Survey"]])
def test_notes_are_skipped_where_they_recur_and_rows_are_not(formula, title, tmp_path):
    skip = [0, 2, 3] if title else [1, 2]
    fit = jl.fit(lines(tmp_path, *title, HEADER, *NOTES, *ROWS), formula, skip=skip)
    fit = pickle.loads(pickle.dumps(fit))
    for notes in NOTES, NOTES[:1], []:
        path = lines(tmp_path, *title, HEADER, *notes, *ROWS)
        np.testing.assert_allclose(fit.predict_proba(path), fit.predict_proba(FRAME))
        assert fit.evaluate(path).n_rows == 60


def test_a_note_is_known_by_the_columns_that_the_model_uses(tmp_path):
    encoding = loaded(lines(tmp_path, HEADER, NOTES[1], *ROWS), "y ~ a", skip=[1]).encoding
    assert encoding.design(lines(tmp_path, "id,A", "Q0,Q2", "7,1.5")).X.tolist() == [[1.5]]
    with pytest.raises(jl.DataError, match="'tall' in line 2"):
        encoding.design(path := lines(tmp_path, "a", "tall", "1.5"))
    assert next(encoding.designs(path, skip=[1])).X.tolist() == [[1.5]]


def test_a_row_that_the_fit_skipped_is_no_note(tmp_path):
    path = lines(tmp_path, HEADER, *ROWS)
    assert len(jl.fit(path, "y ~ g", skip=[5]).predict(path)) == 60


def test_without_a_header_a_title_is_a_note(tmp_path):
    path = lines(tmp_path, "Survey", *ROWS)
    fit = jl.fit(path, "x0", header=False, skip=1)
    assert len(fit.predict(path)) == len(fit.predict(lines(tmp_path, *ROWS))) == 60
