"""Answers from R: glm, sandwich, VGAM, brglm2 and glmnet."""

import json
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn import datasets

import jaxlogit as jl

ANSWERS = json.loads((Path(__file__).parent / "fixtures/r_answers.json").read_text())["cases"]

COEFFICIENTS, LIMITS, STATISTICS = (1e-6, 1e-6), (1e-5, 1e-5), (1e-8, 1e-6)
PROBABILITIES = (0, 1e-5)
COLUMNS = {
    "estimate": COEFFICIENTS,
    "std_error": (1e-5, 1e-9),
    "statistic": (1e-5, 1e-4),
    "p_value": (1e-3, 1e-10),
    "lower": LIMITS,
    "upper": LIMITS,
    "df": (0, 0),
}


@cache
def frame(name):
    if name in ("breast_cancer", "wine", "iris"):
        d = getattr(datasets, f"load_{name}")(as_frame=True).frame
        d = d.rename(columns=lambda column: column.removesuffix(" (cm)").replace(" ", "_"))
    else:
        d = getattr(sm.datasets, name).load_pandas().data
    match name:
        case "spector":
            return d.astype({"GRADE": int}).assign(TOTAL=d.GPA + d.TUCE, times=1 + d.index % 4)
        case "fair":
            more = {"affair": (d.affairs > 0).astype(int), "known": 0.1 * d.yrs_married}
            return d.astype({"religious": int}).assign(**more)
        case "anes96":
            party = np.select([d.PID < 2, d.PID < 5], ["dem", "ind"], "rep")
            more = {"w": 1 + d.TVnews, "known": -0.4 * d.ClinLR, "party": party}
            return d.astype({"vote": int, "PID": int}).assign(**more)
        case "star98":
            return d.assign(n=d.NABOVE + d.NBELOW)
        case "breast_cancer":
            return d.assign(small=(d.mean_radius < 10).astype(int))
        case "iris":
            kinds = {"setosa": 1 * (d.target == 0), "virginica": 1 * (d.target == 2)}
            return d.assign(**kinds, fold=d.index % 5)
    return d


def close(got, want, tolerance, what=""):
    np.testing.assert_allclose(got, np.array(want, object).astype(float), *tolerance, err_msg=what)


def first(want):
    """Where R's packages differ, we follow the first: glm, and brglm2."""
    return want["any_of"][0] if isinstance(want, dict) and "any_of" in want else want


def check_coefficients(fit, want, penalised):
    theta = np.column_stack([np.atleast_1d(fit.intercept), np.atleast_2d(fit.coef)])
    by_class = [want] if len(theta) == 1 else [want[str(label)] for label in fit.classes]
    if penalised and len(theta) > 1:
        theta = theta - theta.mean(axis=0)
    expected = [[each[term] for term in ("Intercept", *fit.terms)] for each in by_class]
    close(theta, expected, LIMITS if penalised else COEFFICIENTS)


def check_fit(fit, want, data=None):
    for key, value in want.items():
        if key.endswith("coef"):
            check_coefficients(fit, value, penalised=key != "coef")
        elif key == "zeros":
            zero = ~np.atleast_2d(fit.coef).any(axis=0)
            assert sorted(np.array(fit.terms)[zero]) == value
        elif key == "loglik":
            close(fit.loglik, first(value), STATISTICS)
        elif key != "warned":
            assert np.array_equal(getattr(fit, key), value), key


def check_predict(fit, want, data, rows):
    close(fit.predict_proba(data.iloc[rows]), want["proba"], PROBABILITIES)
    assert fit.predict(data.iloc[rows]).tolist() == want["labels"]


def check_table(table, want):
    if "class" in table:
        assert set(table["class"].astype(str)) == set(want)
        for label, rows in table.groupby("class"):
            check_table(rows.drop(columns="class"), want[str(label)])
        return
    assert sorted(table.term) == sorted(want)
    for term, row in table.set_index("term").iterrows():
        for column, value in want[term].items():
            close(row[column], value, COLUMNS[column], f"{column} of {term}")


def check_summary(fit, want, data, **keywords):
    summary = fit.summary(**keywords)
    check_table(summary.table, first(want["table"]))
    for name, value in want.get("stats", {}).items():
        close(summary.stats[name], value, STATISTICS, name)


def check_margins(fit, want, data, effects):
    check_table(fit.margins().table, want["effects"])


def check_lr_test(fit, want, data, small):
    test = jl.lr_test(jl.fit(data, small), fit)
    for name, value in want.items():
        close(getattr(test, name), value, COLUMNS[name])


def check_path(path, want, data):
    assert [list(path.penalties), list(path.status)] == [want["penalties"], want["status"]]
    close(np.column_stack([path.intercept, path.coef]), want["penalised_coef"], LIMITS)


def check_cross_validate(cv, want, data):
    assert [list(cv.penalties), cv.best_penalty] == [want["penalties"], want["best_penalty"]]
    close(cv.scores, want["scores"], PROBABILITIES)
    check_fit(cv.fit, want["fit"])


@pytest.mark.parametrize("name", ANSWERS)
def test_agreement_with_r(name):
    case = ANSWERS[name]
    data, keywords = frame(case["data"]), dict(case["keywords"])
    if "formula" in case:
        arguments = data, case["formula"]
    else:
        arguments = data[case["columns"]].to_numpy(), data[case["target"]].to_numpy()
    if "folds" in keywords:
        keywords["folds"] = data[keywords["folds"]].to_numpy()
    warns = any(check["want"].get("warned") for check in case["checks"])
    warns |= case["call"] == "cross_validate"  # its best penalty is at the grid's edge
    with pytest.warns(jl.FitWarning) if warns else nullcontext():
        result = getattr(jl, case["call"])(*arguments, **keywords)
    for check in case["checks"]:
        globals()[f"check_{check['what']}"](result, check["want"], data, **check.get("args", {}))
