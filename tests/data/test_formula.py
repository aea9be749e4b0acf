import subprocess
import sys
from functools import partial

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import BSpline, CubicSpline

from jaxlogit.data.load import load_held_out
from jaxlogit.errors import DataError, FitWarning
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
        "a %in% g + (a + b) / C(k)",
        "-1 + a:g + g:C(k):C(a > 0)",
        "g * C(k) * a - g:C(k) + -1",
        "(a + b + g + C(k))^3 - a:b - 0",
        'C(g,Treatment("red")):I(a**2)',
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


def test_random_formulas_are_coded_as_by_formulaic():
    rng, factors = np.random.default_rng(0), ["a", "b", "g", "C(k)", "C(a > 0)"]
    for _ in range(30):
        terms = [
            rng.choice([":", "*", "/"]).join(rng.choice(factors, rng.integers(1, 4), replace=False))
            for _ in range(rng.integers(1, 4))
        ]
        formula = f"y ~ {rng.integers(2)} + {' + '.join(terms)}"
        want = formulaic.model_matrix(formula, FRAME).rhs.drop(columns="Intercept", errors="ignore")
        assert loaded(FRAME, formula).encoding.terms == tuple(want.columns), formula


def test_a_formula_on_a_frame_imports_nothing_slow():
    code = """if True:
        import sys
        from tests.data.loading import loaded, sample_frame
        loaded(sample_frame(), "y ~ g * C(k) + bs(a, df=4) + ns(b, 3)")
        sys.exit(bool({"formulaic", "scipy.interpolate", "pyarrow.parquet"} & set(sys.modules)))"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.filterwarnings("ignore:Some rows have")
def test_splines_agree_with_scipy_past_their_bounds_too():
    x, knots = np.linspace(0, 3, 61), np.quantile(FRAME.b, [0, 0.25, 0.5, 0.75, 1])
    got = loaded(FRAME, "y ~ bs(b, df=6)").encoding.design({"b": x}).X
    want = BSpline(np.pad(knots, 3, "edge"), np.eye(7)[:, 1:], 3)(x)
    np.testing.assert_allclose(got, want, atol=1e-9)

    got = loaded(FRAME, "y ~ ns(b, df=4)").encoding.design({"b": x}).X
    natural, inside = CubicSpline(knots, np.eye(5), bc_type="natural"), x.clip(*knots[[0, -1]])
    want = natural(inside) + (x - inside)[:, None] * natural(inside, 1)
    basis = np.c_[np.ones(len(x)), got]
    assert basis.shape == want.shape
    np.testing.assert_allclose(basis @ np.linalg.lstsq(basis, want)[0], want, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Some rows have")
@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        (
            "df=3",  # ties put a knot on the bound
            [
                [0.573946896701, -1.295600715347, 0.721653818646],
                [-0.138375321604, 0.673059672848, -0.371163427723],
                [-0.810164382404, 0.417062245574, 1.393102136830],
            ],
        ),
        (
            "df=2, lower_bound=0.5, upper_bound=20",
            [
                [-0.342456028141, 0.196408604375],
                [0.236959354420, -0.131189735322],
                [-0.169525266039, 1.979580667287],
            ],
        ),
    ],
)
def test_natural_splines_are_those_of_r(settings, rows):
    """The rows are from `predict(splines::ns(x, ...), c(-3, 3, 30))` in R 4.6.1."""
    data = {"x": [0, 0, 0, 0, 0, 1, 2, 4, 7, 11, 16, 22], "y": [0, 1] * 6}
    encoding = loaded(data, f"y ~ ns(x, {settings})").encoding
    np.testing.assert_allclose(encoding.design({"x": [-3, 3, 30]}).X, rows, atol=1e-11)


def test_natural_splines_take_bounds_and_ties():
    inside = FRAME.b[FRAME.b.between(1.2, 1.9)]
    bounded = "y ~ ns(b, {}, lower_bound=1.2, upper_bound=1.9)"
    want = loaded(FRAME, bounded.format(f"knots=[{inside.median()}]")).X
    np.testing.assert_allclose(loaded(FRAME, bounded.format("df=2")).X, want, atol=1e-12)
    assert np.linalg.matrix_rank(loaded(FRAME, "y ~ ns(maximum(a, 0), df=4)").X) == 4


@pytest.mark.parametrize(
    "term", ["bs(b, df=4)", "ns(b, df=3, lower_bound=1.2)", "poly(b, 3)", "poly(b, 2, raw=True)"]
)
def test_a_basis_warns_outside_the_range_that_it_was_fitted_on(term):
    encoding = loaded(FRAME, f"y ~ {term}").encoding
    encoding.design(FRAME)
    message = f"b outside {FRAME.b.min():g} to {FRAME.b.max():g}"
    for use in encoding.design, partial(load_held_out, encoding):
        with pytest.warns(FitWarning, match=message):
            use({"b": [1.5, 2.2], "y": [0, 1]})


def test_categories_in_a_declared_order_are_not_compared_alphabetically():
    frame = FRAME.assign(g=pd.Categorical(FRAME.g, ["red", "green", "blue"], ordered=True))
    with pytest.raises(DataError, match="alphabetically"):
        loaded(frame, "y ~ I(g >= 'green')")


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
    np.testing.assert_array_equal(load_held_out(dataset.encoding, FRAME).y, dataset.y)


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
        ("y ~ a | g", "unsupported"),
        ("y ~ a b", "backticks"),
        ("y ~ a +", "Cannot read"),
        ("y ~ log(a", "Cannot"),
        ("y ~ (a + b", "Cannot read"),
        ("y ~ ", "nothing after"),
        ("~ a", "target is empty"),
        ("y ~ (" + " + ".join(f"I(a + {j})" for j in range(400)) + ")**2", "expands to over"),
        ("y ~ " + "(" * 5000 + "a" + ")" * 5000, "nested too deep"),
        ("y ~ a + a**2", r"write I\(a\*\*2\)"),
        ("y ~ a + a^3", r"write I\(a\*\*3\)"),
        ("y ~ a + a * a", r"write I\(a\*\*2\)"),
        ("y ~ log(b):log(b)", r"write I\(log\(b\)\*\*2\)"),
        ("y ~ b**0.5", r"write I\(b\*\*p\)"),
        ("y ~ (a - 1)**2", r"arithmetic .* I\(\)"),
        ("y ~ a / 100", r"arithmetic .* I\(\)"),
        ("y ~ a > 0", r"comparisons in I\(\)"),
        ("y ~ a - b", r"I\(a - b\)"),
        ("y ~ I(k & 2)", "operands of 0 and 1"),
        ("y ~ I(k | (a > 0))", "operands of 0 and 1"),
        ("y ~ I(~k)", "operands of 0 and 1"),
        ("y ~ I(a > 0 & b == 1)", r"\(a > 0\) & \(b == 1\)"),
        ("y ~ I(a > 0 & (b > 1))", r"\(a > 0\) & \(b == 1\)"),
        ("y ~ I(a > 0 and b > 1)", r"\(a > 0\) & \(b == 1\)"),
        ("y ~ I(k == '2')", "text with a number"),
        ("y ~ I(g != 2)", "text with a number"),
        ("y ~ factor(k)", r"write C\(x\)"),
        ("y ~ as.factor(k)", r"write C\(x\)"),
        ("as.factor(y) ~ a", r"write C\(x\)"),
        ("y ~ log(as.numeric(k))", "as.numeric is not an allowed transform"),
        ("y/k ~ a", "trials="),
        ("y ~ rcs(a, 4)", r"write ns\("),
        ("y ~ a + (1 | g)", "random effects .* unsupported"),
        ("cbind(y, k) ~ a", "trials="),
        ("y ~ ns(a, df=2, knots=[0])", "not both"),
        ("y ~ ns(a, knots=[99])", "knots must lie"),
        ("y ~ log(ns(a, 2))", "cannot stand inside"),
        ("y ~ I(" + "-" * 500 + "a)", "nested|recursion"),
    ],
)
def test_bad_formulas_are_named_and_never_run(formula, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match=message):
        loaded(FRAME, formula)
    assert not list(tmp_path.iterdir())
