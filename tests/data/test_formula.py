import formulaic
import numpy as np
import pytest

from jaxlogit.errors import DataError
from tests.data.loading import loaded, sample_frame

FRAME = sample_frame()


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "b + a + a",
        "a * g + C(k)",
        "0 + g * C(k)",
        "a + g - 1",
        "g:C(k) + a:b",
        "g / a",
        "(a + b + g)**2",
        ". - b",
        "poly(a, 3):g + poly(b, 2, raw=False)",
        "bs(b, df=6) + bs(a, knots=[0], degree=2)",
        "scale(log(b)) + I(center(a)**2) + {a * b} + np.exp(-a)",
        "C(g, contr.treatment('green')) + C(a > 0)",
        "C(g, levels=['red', 'green', 'blue']) + C(k) + k:a",
        "I(g == 'red') + I((a > 0) & (k != 2))",
    ],
)
def test_names_and_values_are_those_of_formulaic(right):
    want = formulaic.model_matrix(f"y ~ {right}", FRAME).rhs
    dataset = loaded(FRAME, f"y ~ {right}")
    assert dataset.encoding.intercept == ("Intercept" in want)
    want = want.drop(columns="Intercept", errors="ignore")
    assert dataset.encoding.terms == tuple(want.columns)
    np.testing.assert_allclose(dataset.X, want.astype(float), atol=1e-12)


def test_the_intercept_keyword_changes_the_coding():
    assert len(loaded(FRAME, "y ~ g", intercept=False).encoding.terms) == 3


def test_awkward_names():
    frame = FRAME.set_axis(["is low?", "Sepal.Length", "net pay", "class", "a~b"], axis=1)
    dataset = loaded(frame, "is low? ~ abs(Sepal.Length) + log(`net pay`) + class + `a~b`")
    np.testing.assert_allclose(dataset.X[:, :2], np.c_[abs(FRAME.a), np.log(FRAME.b)])
    assert dataset.encoding.terms[2:] == ("class[T.green]", "class[T.red]", "a~b")


def test_a_computed_target():
    dataset = loaded(FRAME, "I(g == 'red') ~ a")
    np.testing.assert_array_equal(dataset.y, FRAME.g == "red")
    np.testing.assert_array_equal(dataset.encoding.labelled(FRAME).y, dataset.y)


def test_small_integers_do_not_overflow():
    frame = {"y": [0, 1], "u": np.uint8([200, 100]), "v": np.uint8([2, 3])}
    assert loaded(frame, "y ~ I(u**2) + u:v").X.tolist() == [[40000, 400], [10000, 300]]


def test_transforms_treat_counts_as_repeated_rows():
    formula, rows = "y ~ scale(a) + poly(a, 3) + bs(b, df=7)", FRAME.index.repeat(FRAME.k)
    counted, repeated = loaded(FRAME, formula, counts="k"), loaded(FRAME.loc[rows], formula)
    np.testing.assert_allclose(counted.X[rows], repeated.X, atol=1e-12)


def test_poly_is_orthonormal_far_from_the_origin():
    X = loaded(FRAME.assign(a=FRAME.a + 1.7e9), "y ~ poly(a, 5)").X
    np.testing.assert_allclose(X.T @ X, np.eye(5), atol=1e-10)
    np.testing.assert_allclose(X.sum(axis=0), 0, atol=1e-10)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ open('made', 'w')", "open is not an allowed transform"),
        ("open('made', 'w') ~ a", "open is not an allowed transform"),
        ("y ~ a:I(np.save('made', a))", "save is not an allowed"),
        ("y ~ poly(a, degree=open('made', 'w'))", "only constants"),
        ("y ~ C(g, open('made', 'w'))", "takes only"),
        ("y ~ I([x for x in a])", "not allowed"),
        ("y ~ I(a.__class__)", "no column"),
        ("y ~ lgo(a)", "Choose from|Did you mean"),
        ("y ~ log(a, b)", "takes 1 argument"),
        ("y ~ I(a ^ 2)", r"as \*\*"),
        ("y ~ offset(a)", "keyword offset="),
        ("y ~ log(a)", "'log.a.' is nan in row"),
        ("y ~ log(g)", "needs numbers"),
        ("y ~ I(a + 9**9**9)", "is inf"),
        ("y ~ poly(k, 3)", "number of distinct values"),
        ("y ~ poly(a, 1000000)", "degree must be"),
        ("y ~ scale(a * 0 + 0.1)", "all the same"),
        ("y ~ C(g, Treatment('teal'))", "not a level"),
        ("y ~ . - typo", "no column 'typo'"),
        ("y ~ y + a", "both sides"),
        ("y ~ a | g", "no '|'"),
        ("y ~ a b", "backticks"),
        ("y ~ a +", "Cannot read"),
        ("y ~ log(a", "Cannot"),
        ("y ~ (a + b", "Cannot read"),
        ("y ~ ", "nothing after"),
        ("~ a", "target is empty"),
        ("y ~ (a + b + k + g)**50", "expands to over"),
        ("y ~ I(" + "-" * 500 + "a)", "nested|recursion"),
    ],
)
def test_bad_formulas_are_named_and_never_run(formula, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match=message):
        loaded(FRAME, formula)
    assert not list(tmp_path.iterdir())
