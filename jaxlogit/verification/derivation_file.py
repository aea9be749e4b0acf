"""Finding the derivations in a Python file by their names, and checking them."""

import inspect
import math
import re
import runpy
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from jaxlogit.core.model import is_built_in
from jaxlogit.errors import suggest
from jaxlogit.verification.builtin import LIKELIHOODS, example_args
from jaxlogit.verification.diagnosis import names_no_slip
from jaxlogit.verification.reference import Reference
from jaxlogit.verification.verify import Report, check, float64, recorded

_WORDS = ("value|ll|nll|loss|objective|(log_?)?lik(elihood)?", "grad(ient)?", "hess(ian)?")
_TEMPLATE = """Write, for example:

    from scipy.special import expit

    likelihood = "zero_one"  # or "plus_minus", "multinomial", or your own JAX function

    def gradient(w, X, y):  # likewise value and hessian
        return X.T @ (y - expit(X @ w))"""


def verify_file(path: Path) -> dict[str, Report]:
    """Run a file. Report on its own calls of `verify`, or else on each candidate that it names."""
    with float64():
        namespace, reports = _run(path)
        if reports:
            return {f"call {i}": report for i, report in enumerate(reports, 1)}
        if reports_by_name := _File(namespace).reports():
            return reports_by_name
    raise ValueError(f"{path} has nothing to check. {_TEMPLATE}")


def _run(path: Path) -> tuple[dict[str, Any], list[Report]]:
    """As `python path` would: as the main script, able to import its neighbours."""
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


class _File:
    """What a file's names say: the function, its arguments and the candidates."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._names = namespace
        self._reference = cache(lambda function: Reference(function, self._args(function)))
        self._report = cache(self._check)
        self._function = self._find_function()

    def reports(self) -> dict[str, Report]:
        """Each candidate against the likelihood that its name, or else the file, gives."""
        names = list(filter(self._is_candidate, self._names))
        if not names and self._function:
            return {"autodiff": check(self._reference(self._function))}
        function = self._function or self._guess([name for name in names if not _named(name)])
        return {
            name: self._report(name, _named(name) or function)
            for name in names
            if self._names[name] is not function
        }

    def _check(self, name: str, function: Callable) -> Report:
        own = _by_parameter_name(self._names[name]) if is_built_in(function) else self._names[name]
        candidates = (own if _order(name) == order else None for order in range(3))
        return check(self._reference(function), *candidates)

    def _guess(self, names: list[str]) -> Callable:
        """The built-in likelihood that suits these candidates best."""

        def misfit(function: Callable, names: list[str] = names) -> tuple[float, int]:
            if names and not self._accepts(function):  # the file's args are in another encoding
                return math.inf, 0
            findings = [each for name in names for each in self._report(name, function).findings]
            return sum(map(names_no_slip, findings)), len(findings)

        perfect = (each for each in LIKELIHOODS.values() if not any(misfit(each)))
        best = next(perfect, None) or min(LIKELIHOODS.values(), key=misfit)
        # A JAX log-likelihood like no built-in one, such as probit's, is the model itself.
        values = [name for name in names if "lik" in name.lower() and _order(name) == 0]
        for name in values if any(map(_order, names)) else ():
            if misfit(best, [name])[0] and self._accepts(self._names[name]):
                return self._names[name]
        return best

    def _accepts(self, function: Callable) -> bool:
        try:
            return bool(self._reference(function))
        except ValueError:
            return False

    def _args(self, function: Callable) -> Any:
        """The file's `args`, or its `X` and `y`, or seeded data."""
        names, required = self._names, _required(function)
        if "args" in names:
            return names["args"]
        if function in LIKELIHOODS.values():
            return example_args(function.__name__, names.get("X"), names.get("y"))
        if all(name in names for name in required):
            return tuple(names[name] for name in required)
        if len(required) != 3:
            raise ValueError("Give the function's arguments in the file, such as args = (w, X, y).")
        w, X, y = example_args("zero_one", names.get("X"), names.get("y"))
        return w, X, names.get("y", y)

    def _find_function(self) -> Any:
        if isinstance(name := self._names.get("likelihood"), str):
            if name not in LIKELIHOODS:
                raise ValueError(f"There is no likelihood {name!r}. {suggest(name, LIKELIHOODS)}")
            return LIKELIHOODS[name]
        for name in ("function", "likelihood", "loss", "objective", "f"):
            # In NumPy, loss(w, X, y) is a candidate value; anything else must be mended.
            if callable(found := self._names.get(name)) and (
                name == "function" or len(_required(found)) != 3 or self._accepts(found)
            ):
                return found
        return None

    def _is_candidate(self, name: str) -> bool:
        """Rather than an import such as jax.grad, or a helper with other arguments."""
        member = self._names[name]
        if _order(name) is None or not callable(member) or inspect.isclass(member):
            return False
        package = getattr(member, "__module__", "").partition(".")[0]
        if member is self._function or package in ("jax", "numpy", "sklearn"):
            return False
        args = self._args(self._function) if self._function else self._names.get("args", "wXy")
        try:
            inspect.signature(_by_parameter_name(member)).bind(*args)
        except TypeError:  # a plain name is checked all the same, so that the report shows this
            return name in ("value", "gradient", "hessian")
        return True


def _order(name: str) -> int | None:
    """0 for the name of a value, 1 for a gradient's and 2 for a Hessian's."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z0-9])", "_", name).lower()
    if re.search("^_|descent|ascent|step|update", words):
        return None
    return next((k for k in (2, 1, 0) if re.search(rf"(^|_)({_WORDS[k]})(_|$)", words)), None)


def _named(name: str) -> Callable | None:
    return next((LIKELIHOODS[each] for each in LIKELIHOODS if each in name.lower()), None)


def _required(function: Callable) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.default is each.empty]


def _by_parameter_name(candidate: Callable) -> Callable:
    """f(X, y, w), or a Hessian f(w, X) that needs no labels, as a function of (w, X, y)."""
    places = [{"X": 1, "x": 1, "y": 2}.get(name, 0) for name in _required(candidate)]
    if sorted(places) == [0, 1, 2] or (sorted(places) == [0, 1] and "X" in _required(candidate)):
        return lambda *args: candidate(*(args[place] for place in places))
    return candidate
