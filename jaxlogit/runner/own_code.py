"""A researcher's own code: running its files, recognising it again, and placing its errors."""

import hashlib
import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, cast

import jax
import numpy as np

from jaxlogit.core.model import Likelihood
from jaxlogit.errors import suggest

IN_PYTHON = "<python>"  # the "file" of an object that was passed to `jl.run`
FOLDER = "code"  # of the copies, in a run folder
_LIBRARIES = ("jax", "jaxlogit", "numpy", "optax", "scipy", "pandas")


class OwnCodeError(ValueError):
    """A researcher's code raised. The message names the file and the line."""


@dataclass
class OwnCode:
    """What the references of a config, such as "sim.py:draw", stand for. Each file runs once."""

    folders: list[Path]  # where files are sought
    paths: dict[str, str] = field(default_factory=dict)  # where they are, if not as they are named
    objects: dict[str, object] = field(default_factory=dict)  # by reference
    copies: dict[str, bytes] = field(default_factory=dict)  # by their path in a run folder
    places: dict[str, str] = field(default_factory=dict)  # those paths, by the config's names
    files: set[str] = field(default_factory=set)  # as tracebacks name them
    _namespaces: dict[Path, dict[str, Any]] = field(default_factory=dict)

    def add(self, value: object) -> str:
        """Return a reference to an object."""
        if known := [reference for reference, each in self.objects.items() if each is value]:
            return known[0]
        function = getattr(value, "row", None) or getattr(value, "func", value)
        name = getattr(function, "__name__", type(function).__name__).strip("<>")
        names = (f"{IN_PYTHON}:{name}" + f"_{k}" * (k > 1) for k in range(1, len(self.objects) + 2))
        reference = next(each for each in names if each not in self.objects)
        self.objects[reference] = value
        self.files |= {each.__code__.co_filename for each in _parts(value) if _is_own(each)}
        return reference

    def get(self, reference: str, place: str) -> Any:
        """Return what a reference names. `place` is its key in the config, for a message."""
        file, _, name = reference.rpartition(":")
        if file == IN_PYTHON:
            if reference not in self.objects:
                raise ValueError(
                    f"{place}: {name} was an object in Python, which a file cannot hold. Pass it "
                    'to jl.run again, or name it as in "file.py:function".'
                )
            return self.objects[reference]
        names = self._run(file, place)
        if name not in names:
            functions = [each for each in names if callable(names[each])]
            raise ValueError(f"{place}: {file} has no {name!r}. {suggest(name, functions)}")
        return names[name]

    def function(self, reference: object, place: str) -> Callable[..., Any]:
        """Return the function that a reference names."""
        if not callable(found := self.get(str(reference), place)):
            raise ValueError(f"{place}: {reference} is a {type(found).__name__}, not a function.")
        return cast(Callable[..., Any], found)

    def hashes(self) -> dict[str, str]:
        """Return the SHA-256 of each file, and one of each object's code and constants."""
        contents = self.copies | {
            reference: repr(list(map(_content, _parts(value)))).encode()
            for reference, value in self.objects.items()
        }
        return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}

    def _run(self, file: str, place: str) -> dict[str, Any]:
        candidates = [each / Path(self.paths.get(file, file)).expanduser() for each in self.folders]
        path = next((each for each in candidates if each.is_file()), candidates[-1]).resolve()
        if not path.is_file():
            raise ValueError(f"{place}: There is no file {path}.")
        homes = list(dict.fromkeys(each.parent for each in (*self._namespaces, path)))
        home = Path(FOLDER, str(homes.index(path.parent) or ""))
        self.places[file] = (home / path.name).as_posix()
        if path not in self._namespaces:
            with _importing_from(path.parent) as imported:
                try:
                    self._namespaces[path] = runpy.run_path(str(path))
                except (Exception, SystemExit) as error:
                    cause = blame(error, {str(path)}) or f"{path.name}: {_said(error)}"
                    raise OwnCodeError(f"{place}: {cause}") from error
            for each in (path, *imported):
                self.copies[(home / each.relative_to(path.parent)).as_posix()] = each.read_bytes()
                self.files.add(str(each))
        return self._namespaces[path]


def parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters that a keyword can set."""
    every = inspect.signature(function).parameters.values()
    return {
        each.name: each
        for each in every
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }


def check_call(
    function: Callable[..., object], place: str, /, *names: str, **keywords: Any
) -> None:
    """Refuse a function that cannot be called with these arguments."""
    try:
        inspect.signature(function).bind(*names, **keywords)
    except TypeError as error:
        call = ", ".join([*names, *(f"{key}=..." for key in keywords)])
        raise ValueError(f"{place}: The function is called with ({call}): {error}.") from None


def is_plain(value: object) -> bool:
    """Whether TOML can hold a value as it is."""
    if type(value) is dict:
        return all(type(key) is str and is_plain(each) for key, each in value.items())
    return (
        all(map(is_plain, value)) if type(value) is list else type(value) in (bool, int, float, str)
    )


def blame(error: BaseException, files: Collection[str], seed: object = None) -> str | None:
    """Return an error's message with the innermost line of these files behind it, if any is."""
    found, cause = None, error
    while True:
        for frame, line in traceback.walk_tb(cause.__traceback__):
            if frame.f_code.co_filename in files:
                at = f"{Path(frame.f_code.co_filename).name}, line {line}"
                found = at + f", seed {seed}" * (seed is not None) + f": {_said(cause)}"
        if found or cause.__cause__ is None:
            return found
        cause = cause.__cause__


@contextmanager
def blaming(files: Collection[str], seed: object = None) -> Iterator[None]:
    """Turn an error from these files into an OwnCodeError."""
    try:
        yield
    except OwnCodeError:
        raise
    except Exception as error:
        if (message := blame(error, files, seed)) is None:
            raise
        raise OwnCodeError(message) from error


def _said(error: BaseException) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])


@contextmanager
def _importing_from(folder: Path) -> Iterator[list[Path]]:
    """Let a file import its neighbours, afresh each time, and list those that it does."""

    def take_neighbours() -> dict[str, Any]:
        names = {each.stem for each in folder.iterdir()} - {*_LIBRARIES, "__main__"}
        found = {
            name: each for name, each in sys.modules.copy().items() if name.split(".")[0] in names
        }
        return {
            name: sys.modules.pop(name)
            for name, each in found.items()
            if Path(getattr(each, "__file__", None) or "").is_relative_to(
                folder / name.split(".")[0]
            )
            or getattr(each, "__file__", None) == str(folder / f"{name}.py")
        }

    earlier = take_neighbours()
    imported: list[Path] = []
    sys.path.insert(0, str(folder))
    try:
        yield imported
    finally:
        sys.path.remove(str(folder))
        imported += [Path(each.__file__) for each in take_neighbours().values()]
        sys.modules.update(earlier)


def _is_own(value: object) -> bool:
    return isinstance(value, FunctionType) and str(value.__module__).split(".")[0] not in _LIBRARIES


def _parts(value: object) -> list[Any]:
    """Return an object, and the functions and values that it holds or refers to."""
    found: dict[int, object] = {}
    waiting = [value]
    while waiting:
        if id(each := waiting.pop()) in found:
            continue
        found[id(each)] = each
        if isinstance(each, tuple):
            waiting += each
        elif isinstance(each, partial):
            waiting += [each.func, each.args, *each.keywords.items()]
        elif isinstance(each, Likelihood):
            params = tuple(each.params.items()) if isinstance(each.params, Mapping) else each.params
            waiting += [each.row, each.outcome, params, *(each.hyper or {}).items()]
        elif isinstance(each, FunctionType):
            waiting += [each.__defaults__, *(each.__kwdefaults__ or {}).items()]
            waiting += [cell.cell_contents for cell in each.__closure__ or ()]
            if _is_own(each):
                waiting += [each.__globals__.get(name) for name in _names(each.__code__)]
        elif callable(each) and hasattr(each, "__wrapped__"):
            waiting.append(each.__wrapped__)
    return list(found.values())


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _content(value: object) -> object:
    """Return what a value computes or holds. Lists and the like may change as a run goes on."""
    if isinstance(value, FunctionType):
        return _content(value.__code__)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, list(map(_content, value.co_consts))
    if isinstance(value, np.ndarray | jax.Array) and value.dtype.kind in "fiub":
        return hashlib.sha256(np.asarray(value).tobytes()).hexdigest()
    if isinstance(value, tuple):
        return list(map(_content, value))
    return value if isinstance(value, bool | int | float | str | np.number) else None
