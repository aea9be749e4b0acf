from pathlib import Path

import numpy as np
import pytest

from jaxlogit.cli.verify import verify
from jaxlogit.verification.builtin import example_args

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path, capsys):
    def run(source):
        (path := tmp_path / "mine.py").write_text(source)
        return verify(path), capsys.readouterr().out

    return run


def test_the_built_in_forms_pass(capsys):
    assert verify() == 0
    assert capsys.readouterr().out.count("Your Hessian matches") == 3


def test_a_callers_data_is_recoded_and_thinned():
    X, y = np.ones((5000, 300)), np.resize(["b", "c", "a"], 5000)
    w, rows, labels = example_args("plus_minus", X[:3], y[:3])
    assert (w.shape, rows.shape, labels.tolist()) == ((200,), (3, 200), [-1, 1, -1])
    w, rows, labels = example_args("multinomial", X, y)
    assert (w.shape, rows.shape, set(labels)) == ((2, 100), (2000, 100), {0, 1, 2})


def test_the_example_gives_the_verdicts_that_the_docs_show(capsys):
    assert verify(ROOT / "experiments/derivation.py") == 1
    output = capsys.readouterr().out
    assert output.count("_slip: FAIL") == output.count(": PASS") == 3
    assert output in (ROOT / "docs/derivations.md").read_text(encoding="utf-8")


def test_the_encoding_is_recognised_and_imports_are_no_candidates(run):
    code, output = run(
        "from jax import grad, hessian\n"
        "from scipy.special import expit\n"
        "def gradient_step(w): ...\n"
        "def gradient(X, y, w): return X.T @ (y * expit(-y * (X @ w)))"
    )
    assert code == 0
    assert output.startswith("gradient: PASS: checked against plus_minus")
    assert "1 of 1 passed" in output


def test_a_file_may_give_its_own_function(run):
    code, output = run("function = lambda x: x**3\nargs = (2,)\ndef my_grad(x): return x**2")
    assert code == 1
    assert "0.3333333 times" in output


def test_another_models_log_likelihood_is_the_function(run):
    code, output = run(
        "def log_likelihood(w, X, y): return -((X @ w - y) ** 2).sum()\n"
        "def gradient(w, X, y): return 2 * X.T @ (y - X @ w)"
    )
    assert code == 0
    assert output.startswith("gradient: PASS: checked against log_likelihood")


def test_a_script_may_call_verify_and_assert(run):
    code, output = run(
        "import jaxlogit as jl\n"
        "if __name__ == '__main__':\n"
        "    assert jl.verify(lambda x: x**2, (1,), gradient=lambda x: -2 * x).ok"
    )
    assert code == 1
    assert "-1 times" in output


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = 1", r"(?s)nothing to check.*def gradient\(w, X, y\)"),
        ("\ndef gradient(", r"(?s)line 2 is not valid Python.*def gradient\(w, X, y\)"),
        ("\n1 / 0", "line 2 stopped with ZeroDivisionError"),
        ("raise SystemExit", "stopped with SystemExit"),
        ("likelihood = 'zeroone'", "Did you mean 'zero_one'"),
        ("def function(x): return x", r"args = \(w, X, y\)"),
    ],
)
def test_a_bad_file_is_explained(run, source, words):
    with pytest.raises(ValueError, match=words):
        run(source)


def test_a_missing_file_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        verify(tmp_path / "absent.py")


def test_a_file_may_define_a_likelihood(run):
    code, output = run(
        "import jax, jaxlogit as jl\n"
        "from scipy.special import expit\n"
        "def log_likelihood(z, y, b, T): return jax.nn.log_sigmoid((2 * y - 1) * (z + b) / T)\n"
        "model = jl.Likelihood(log_likelihood, params={'b': 0.0}, hyper={'T': 1.0})\n"
        "def row_gradient(z, y, b, T): return 2 * [(y - expit((z + b) / T)) / T]\n"
        "def gradient(X, y, w, b, T):\n"
        "    r = y - expit((X @ w + b) / T)\n"
        "    return X.T @ r, r.sum()"
    )
    assert code == 1
    assert output.startswith("row_gradient: PASS")
    assert "lacks a factor of 1/T" in output
    assert "1 of 2 passed" in output


def test_a_files_constants_are_varied(run):
    code, output = run(
        "import jax\n"
        "from scipy.special import expit\n"
        "T = 1.0\n"
        "def loss(w, X, y, T): return (jax.nn.softplus(X @ w / T) - y * (X @ w) / T).sum()\n"
        "def gradient(w, X, y, T): return X.T @ (expit(X @ w / T) - y)"
    )
    assert code == 1
    assert "lacks a factor of 1/T" in output


def test_a_files_own_labels_are_not_recoded_to_suit_its_formula(run):
    code, output = run(
        "import numpy as np\n"
        "X, y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2\n"
        "def gradient(w, X, y): return X.T @ (y / (1 + np.exp(y * (X @ w))))"
    )
    assert code == 1
    assert "is the formula for labels of -1 and +1" in output


def test_overflows_are_counted_apart(run):
    code, output = run(
        "from numpy import exp\n"
        "def gradient(w, X, y): return X.T @ (y - exp(X @ w) / (1 + exp(X @ w)))"
    )
    assert code == 1
    assert output.endswith("0 of 1 passed. Right algebra that overflows: 1.\n")
