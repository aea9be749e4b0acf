"""Finding the derivations in a Python file by their names, and checking them."""

import inspect
import math
import re
import runpy
import sys
import traceback
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import cast

import numpy as np

from jaxlogit.core.model import Likelihood, is_built_in
from jaxlogit.verification.builtin import LIKELIHOODS, example_args
from jaxlogit.verification.diagnosis import is_unexplained
from jaxlogit.verification.examples import example_data
from jaxlogit.verification.function import Function, PyTree
from jaxlogit.verification.likelihood import LikelihoodTarget
from jaxlogit.verification.signatures import in_order_of, required_names
from jaxlogit.verification.targets import FunctionTarget, Target, built_in_likelihood
from jaxlogit.verification.verify import Report, check, float64, recorded

_NAME_PATTERNS = ("value|ll|nll|loss|objective|(log_?)?lik(elihood)?", "grad(ient)?", "hess(ian)?")
_TEMPLATE = """Write, for example:

    from scipy.special import expit

    likelihood = "zero_one"  # or "plus_minus", "multinomial", a jl.Likelihood or a JAX function

    def gradient(w, X, y):  # likewise value and hessian
        return X.T @ (y - expit(X @ w))"""


def verify_file(path: Path) -> dict[str, Report]:
    """Run a file. Report on its own calls of `verify`, or else on each candidate that it names."""
    with float64():
        namespace, reports = _run(path)
        if reports:
            return {f"call {i}": report for i, report in enumerate(reports, 1)}
        if reports_by_name := _DerivationFile(namespace).reports():
            return reports_by_name
    raise ValueError(f"{path} has nothing to check. {_TEMPLATE}")


def _run(path: Path) -> tuple[dict[str, object], list[Report]]:
    """Run a file as the main script. Return its globals, and the reports of its `verify` calls."""
    reports: list[Report] = []
    source = str(path.resolve(strict=True))
    token, argv, sys.argv = recorded.set(reports), sys.argv, [source]
    sys.path.insert(0, folder := str(Path(source).parent))
    try:
        return runpy.run_path(source, run_name="__main__"), reports
    except SyntaxError as error:
        where = f"{error.filename or path}, line {error.lineno or 1}"
        raise ValueError(f"{where} is not valid Python: {error.msg}. {_TEMPLATE}") from error
    except (Exception, SystemExit) as error:
        # A script may end on its verdict, with `assert report.ok` or `sys.exit`.
        finished = isinstance(error, SystemExit) and not error.code
        judged = isinstance(error, AssertionError | SystemExit) and not all(reports)
        if reports and (finished or judged):
            return {}, reports
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == source]
        where = f"{path}{''.join(lines[-1:])}"
        raise ValueError(f"{where} stopped with {type(error).__name__}: {error}") from error
    finally:
        recorded.reset(token)
        sys.argv = argv
        sys.path.remove(folder)


class _DerivationFile:
    """The function, its arguments and the candidates, as found among a file's globals."""

    def __init__(self, namespace: dict[str, object]) -> None:
        self._names = namespace
        self._functions: dict[str, Function] = {
            name: cast(Function, each) for name, each in namespace.items() if callable(each)
        }
        self._target, self._report = cache(self._make_target), cache(self._check)
        self._function = self._find_function()

    def reports(self) -> dict[str, Report]:
        """Each candidate against the likelihood that its name, or else the file, gives."""
        names = list(filter(self._is_candidate, self._functions))
        if not names and self._function:
            return {"autodiff": check(self._target(self._function))}
        if isinstance(self._function, Likelihood):
            return {name: self._report(name, self._function) for name in names}
        function = self._function or self._guess(
            [name for name in names if not _likelihood_in_name(name)]
        )
        return {
            name: self._report(name, _likelihood_in_name(name) or function)
            for name in names
            if self._functions[name] is not function
        }

    def _check(self, name: str, function: Function) -> Report:
        own = self._functions[name]
        own = _by_parameter_name(own) if is_built_in(function) else own
        candidates = (own if _order(name) == order else None for order in range(3))
        return check(self._target(function), *candidates)

    def _guess(self, names: list[str]) -> Function:
        """The built-in likelihood that suits these candidates best."""

        def misfit(function: Function, names: list[str] = names) -> tuple[float, int]:
            if names and not self._accepts(function):  # the file's labels are in another encoding
                return math.inf, 0
            findings = [each for name in names for each in self._report(name, function).findings]
            return sum(map(is_unexplained, findings)), len(findings)

        # Labels that the file wrote as 0 and 1, or as -1 and +1, are not recoded to suit a formula.
        labels = set(np.ravel(np.asarray(self._names.get("y", []))).tolist())
        excluded = {frozenset({0, 1}): "plus_minus", frozenset({-1, 1}): "zero_one"}.get(
            frozenset(labels)
        )
        choices = [function for name, function in LIKELIHOODS.items() if name != excluded]
        perfect = (each for each in choices if not any(misfit(each)))
        best = next(perfect, None) or min(choices, key=misfit)
        # A JAX log-likelihood like no built-in one, such as probit's, is the model itself.
        values = [name for name in names if "lik" in name.lower() and _order(name) == 0]
        for name in values if any(map(_order, names)) else ():
            if misfit(best, [name])[0] and self._accepts(self._functions[name]):
                return self._functions[name]
        return best

    def _accepts(self, function: Function) -> bool:
        try:
            return bool(self._target(function).prepare({}))
        except ValueError:
            return False

    def _make_target(self, function: Function) -> Target:
        if not isinstance(function, Likelihood):
            return FunctionTarget(function, self._args(function))
        data: dict[str, np.ndarray] = {
            name: np.asarray(self._names[name])
            for name in ("X", "y", "groups")
            if name in self._names
        }
        args = self._args(function) if "args" in self._names else None
        return LikelihoodTarget(function, args, lambda model: example_data(model, **data))

    def _args(self, function: Function) -> Sequence[PyTree]:
        """The file's `args`, or its variables of the function's own names, or seeded data."""
        names, required = self._names, required_names(function)
        if "args" in names:
            return cast(Sequence[PyTree], names["args"])  # checked where it is used
        X, y = (np.asarray(names[name]) if name in names else None for name in ("X", "y"))
        if function in LIKELIHOODS.values():
            return example_args(function.__name__, X, y)
        if all(name in names for name in required):
            return tuple(names[name] for name in required)
        if len(required) < 3 or not all(name in names for name in required[3:]):
            raise ValueError("Give the function's arguments in the file, such as args = (w, X, y).")
        w, X, labels = example_args("zero_one", X, y)
        return w, X, labels if y is None else y, *(names[name] for name in required[3:])

    def _find_function(self) -> Function | None:
        if isinstance(name := self._names.get("likelihood"), str):
            return LIKELIHOODS.get(name) or built_in_likelihood(name)
        for name in ("function", "likelihood", "loss", "objective", "f"):
            found = self._functions.get(name)
            if found is None or self._is_row_function(found):
                continue
            # In NumPy, loss(w, X, y) is a candidate value; any other must be the function.
            if name == "function" or len(required_names(found)) != 3 or self._accepts(found):
                return found
        models = {each: name for name, each in self._names.items() if isinstance(each, Likelihood)}
        if len(models) > 1:
            raise ValueError(
                f"The file has several likelihoods ({', '.join(models.values())}). Name the one to "
                "check `likelihood`, or call jl.verify on each."
            )
        return next(iter(models), None)

    def _is_row_function(self, function: Function) -> bool:
        return any(
            isinstance(each, Likelihood) and each.row is function for each in self._names.values()
        )

    def _is_candidate(self, name: str) -> bool:
        """Whether a name is a derivative to check, and not an import or a helper function."""
        member = self._functions[name]
        if _order(name) is None or inspect.isclass(member) or isinstance(member, Likelihood):
            return False
        package = (getattr(member, "__module__", "") or "").partition(".")[0]
        if member is self._function or package in ("jax", "numpy", "sklearn"):
            return False
        if isinstance(self._function, Likelihood):
            return not self._is_row_function(member)
        args = self._args(self._function) if self._function else self._names.get("args", "wXy")
        count = len(args) if isinstance(args, Sequence) else 3
        try:
            inspect.signature(member).bind(*in_order_of(required_names(member), [None] * count))
        except TypeError:  # a plain name is checked all the same, so that the report shows this
            return name in ("value", "gradient", "hessian")
        return True


def _order(name: str) -> int | None:
    """0 for the name of a value, 1 for a gradient's and 2 for a Hessian's."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z0-9])", "_", name).lower()
    if re.search("^_|descent|ascent|step|update", words):
        return None
    return next(
        (k for k in (2, 1, 0) if re.search(rf"(^|_)({_NAME_PATTERNS[k]})(_|$)", words)), None
    )


def _likelihood_in_name(name: str) -> Function | None:
    return next((LIKELIHOODS[each] for each in LIKELIHOODS if each in name.lower()), None)


def _by_parameter_name(candidate: Function) -> Function:
    """f(X, y, w), or a Hessian f(w, X) that needs no labels, as a function of (w, X, y)."""
    return lambda *args: candidate(*in_order_of(required_names(candidate), args))
