"""Finding the derivations in a Python file by their names, and checking them."""

import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxlogit import likelihoods
from jaxlogit.errors import suggest
from jaxlogit.verification.builtin import LIKELIHOODS, example_args
from jaxlogit.verification.reference import Reference
from jaxlogit.verification.verify import Report, check, float64, recorded

_KINDS = {
    "hessian": r"hess(ian)?",
    "gradient": r"grad(ient)?",
    "value": r"value|ll|nll|loss|objective|(log_?)?lik(elihood)?",
}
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
        file = _File(namespace)
        if not (file.candidates or callable(file.function)):
            raise ValueError(f"{path} has nothing to check. {_TEMPLATE}")
        if not file.candidates:
            return {"autodiff": check(file.reference(file.function))}
        return file.reports()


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
        self._namespace = namespace
        self._references: dict[Callable, Reference] = {}
        self.function = self._find_function()
        self.candidates = {
            name: kind
            for name, member in namespace.items()
            if (kind := _kind(name)) and member is not self.function and self._is_own(name, member)
        }

    def reports(self) -> dict[str, Report]:
        """Each candidate against the likelihood that its name, or else the file, gives."""
        reports: dict[str, Report] = {}
        unnamed = []
        for name in self.candidates:
            if named := [each for each in LIKELIHOODS if each in name.lower()]:
                reports |= self._check([name], getattr(likelihoods, named[0]))
            else:
                unnamed.append(name)
        reports |= self._check(unnamed, self.function) if self.function else self._guess(unnamed)
        return {name: reports[name] for name in self.candidates if name in reports}

    def _check(self, names: list[str], function: Callable) -> dict[str, Report]:
        reports = {}
        for name in names:
            candidate = self._namespace[name]
            if getattr(function, "__module__", "") == likelihoods.__name__:
                candidate = _by_parameter_name(candidate)
            reports[name] = check(self.reference(function), **{self.candidates[name]: candidate})
        return reports

    def _guess(self, names: list[str]) -> dict[str, Report]:
        """Check against the built-in likelihood that suits these candidates best."""
        attempts = []
        for encoding in LIKELIHOODS:
            with suppress(ValueError):  # the file's args are in another encoding
                attempts.append(self._check(names, getattr(likelihoods, encoding)))
                if all(attempts[-1].values()):
                    break
        best = min(attempts or [self._check(names, likelihoods.zero_one)], key=_misfit)
        for name in names:
            # A JAX log-likelihood like no built-in one, such as probit's, is the model itself.
            others = [other for other in names if self.candidates[other] != "value"]
            if "lik" in name.lower() and name not in others and _misfit({name: best[name]})[0]:
                with suppress(ValueError):
                    return self._check(others, self._namespace[name]) or best
        return best

    def reference(self, function: Callable) -> Reference:
        """The function on the file's `args`, or on its `X` and `y`, or on seeded data."""
        if function not in self._references:
            self._references[function] = Reference(function, self._args(function))
        return self._references[function]

    def _args(self, function: Callable) -> Any:
        names = self._namespace
        if "args" in names:
            return names["args"]
        if builtin := [each for each in LIKELIHOODS if function is getattr(likelihoods, each)]:
            return example_args(builtin[0], names.get("X"), names.get("y"))
        if all(name in names for name in _required(function)):
            return tuple(names[name] for name in _required(function))
        if len(_required(function)) != 3:
            raise ValueError("Give the function's arguments in the file, such as args = (w, X, y).")
        w, X, y = example_args("zero_one", names.get("X"), names.get("y"))
        return w, X, names.get("y", y)

    def _find_function(self) -> Any:
        if isinstance(name := self._namespace.get("likelihood"), str):
            if name not in LIKELIHOODS:
                raise ValueError(f"There is no likelihood {name!r}. {suggest(name, LIKELIHOODS)}")
            return getattr(likelihoods, name)
        if callable(function := self._namespace.get("function")):
            return function
        for name in ("likelihood", "loss", "objective", "f"):
            if callable(function := self._namespace.get(name)):
                try:
                    self.reference(function)
                except ValueError:
                    # In NumPy, f(w, X, y) is a candidate value; anything else must be mended.
                    if len(_required(function)) != 3:
                        raise
                else:
                    return function
        return None

    def _is_own(self, name: str, member: Any) -> bool:
        """A candidate, rather than an import such as jax.grad or a helper with other arguments."""
        if not callable(member) or inspect.isclass(member) or name.startswith("_"):
            return False
        if getattr(member, "__module__", "").partition(".")[0] in ("jax", "numpy", "sklearn"):
            return False
        args = self._args(self.function) if self.function else self._namespace.get("args", "wXy")
        try:
            inspect.signature(_by_parameter_name(member)).bind(*args)
        except TypeError:
            return name in _KINDS  # checked all the same, so that the report shows the mismatch
        return True


def _kind(name: str) -> str | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z0-9])", "_", name).lower()
    if re.search("descent|ascent|step|update", words):
        return None
    return next((k for k, word in _KINDS.items() if re.search(rf"(^|_)({word})(_|$)", words)), None)


def _required(function: Callable) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.default is each.empty]


def _by_parameter_name(candidate: Callable) -> Callable:
    """f(X, y, w), or a Hessian f(w, X) that needs no labels, as a function of (w, X, y)."""
    places = [{"X": 1, "x": 1, "y": 2}.get(name, 0) for name in _required(candidate)]
    if sorted(places) != [0, 1, 2] and not (
        sorted(places) == [0, 1] and "X" in _required(candidate)
    ):
        return candidate
    return lambda *args: candidate(*(args[place] for place in places))


def _misfit(reports: dict[str, Report]) -> tuple[int, int]:
    """How many findings name no slip, and how many there are."""
    findings = [finding for report in reports.values() for finding in report.findings]
    vague = r"Your \w+ (differs|raises|returns|has shape)"
    return sum(bool(re.match(vague, finding)) for finding in findings), len(findings)
