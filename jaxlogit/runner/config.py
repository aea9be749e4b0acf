"""Reading a config, and resolving it so that it means the same from any folder."""

import glob
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from jaxlogit.errors import suggest
from jaxlogit.runner.own_code import OwnCode, is_plain, parameters
from jaxlogit.runner.schema import (
    Config,
    Data,
    GridRange,
    Presentation,
    Scalar,
    Section,
    checked,
    is_reference,
)

ConfigSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

_MOST_BYTES = 2**20
_MOST_DEPTH = 20
# tomllib takes time and memory that grow with the square of a dotted key's length.
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_MOST_DEPTH}}}"""
)
_TOO_DEEP = f"The config is nested too deep: the limit is {_MOST_DEPTH} levels."
_SOURCES = ("name", "file", "generator")
_COUNTS = ("n", "d", "batch_size", "max_steps")


def shipped() -> dict[str, Path]:
    folder = Path(str(resources.files("jaxlogit.configs")))
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_config(source: ConfigSource, overrides: Iterable[str] = ()) -> tuple[Config, OwnCode, str]:
    """Return a config, the code that it names, and a name for its runs."""
    if isinstance(source, Mapping):
        _check_depth(source)
        code, name = OwnCode([Path.cwd()]), "experiment"
        given = _in_text(source, code)
    else:
        path = _find(Path(source).expanduser())
        given, name, folders = _parse(path), path.stem, [path.resolve().parent]
        code = OwnCode([*folders, Path.cwd()] if path in shipped().values() else folders)
    changed = [_override(given, override) for override in overrides]
    _check_depth(given)
    places = checked(_Places, {key: given[key] for key in _Places.model_fields if key in given})
    code.paths |= places.paths
    grid = {key: _values(key, values) for key, values in _flat(places.grid).items()}
    for key in changed:
        if (bare := key.removeprefix("data.").removeprefix("model.")) != key and bare in grid:
            raise ValueError(
                f"--set {key}: The grid replaces it. Set grid.{bare} to a list instead."
            )
    if "data" in given or grid.keys() & _SOURCES:
        given["data"] = _data(places.data, grid, code)
    config = checked(Config, given | {"grid": grid})
    files = filter(None, [config.data.file, *grid.get("file", [])])
    paths = {file: _data_path(file, code) for file in files if isinstance(file, str)}
    return config.model_copy(update={"title": config.title or name, "paths": paths}), code, name


def read_presentation(source: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the title, claims and figures that a config sets. It may have nothing else."""
    given = _parse(_find(Path(source).expanduser()))
    others = Config.attributes().keys() - Presentation.attributes().keys()
    found = checked(Presentation, {key: given[key] for key in given if key not in others})
    return {key: getattr(found, key) for key in found.model_fields_set}


class _Places(Section):
    """What must be read before the rest of a config can be checked."""

    data: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    paths: dict[str, str] = {}


def _data(given: dict[str, Any], grid: dict[str, list[Scalar]], code: OwnCode) -> dict[str, Any]:
    """Return [data] with any source from the grid, and with its generator's keys set apart."""
    data = {key: grid[key][0] for key in (*_SOURCES, "target") if key in grid} | given
    if not is_reference(data.get("generator")) or "settings" in data:
        return data
    own = parameters(code.function(data["generator"], "data.generator"))
    # A key of [data] that the generator names, such as `intercept`, is the generator's.
    keys = [key for key in data if key in own and key != "generator"]
    return {k: data[k] for k in data if k not in keys} | {"settings": {k: data[k] for k in keys}}


def _in_text(value: object, code: OwnCode, key: object = None, table: object = None) -> Any:
    """Return a copy of a mapping, with a reference in the place of each of Python's objects."""
    is_setting = table in ("data", "settings") and key not in Data.model_fields
    if callable(value) or hasattr(value, "init") or (is_setting and not is_plain(value)):
        return code.add(value)
    if isinstance(value, Mapping):
        copy = {name: _in_text(each, code, name, key) for name, each in value.items()}
        if table == "solvers" and is_reference(copy.get("solver")):
            copy["optax"] = copy.pop("solver")
        return copy
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_in_text(each, code) for each in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    names = shipped()
    if (name := str(path).removesuffix(".toml")) in names:
        return names[name]
    raise ValueError(
        f"{str(path)!r} is neither a file nor a shipped config. {suggest(name, names)}"
    )


def _parse(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{path} is too large for a config: the limit is {_MOST_BYTES:,} bytes.")
    try:
        return _toml(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid TOML in UTF-8: {error}") from error


def _toml(text: str) -> dict[str, Any]:
    with suppress(RecursionError):
        if not _LONG_KEY.search(text):
            return tomllib.loads(text)
    raise ValueError(_TOO_DEEP)


def _check_depth(value: object, depth: int = 0) -> None:
    if depth > _MOST_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            _check_depth(each, depth + 1)


def _override(given: dict[str, Any], override: str) -> str:
    """Change one setting, and return its key."""
    key, equals, text = (part.strip() for part in override.partition("="))
    if not (key and equals):
        raise ValueError(f"--set takes key=value, such as model.penalty=0.01, not {override!r}.")
    try:
        value = _toml(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    *tables, last = key.split(".")
    for table in tables:
        if not isinstance(given := given.setdefault(table, {}), dict):
            raise ValueError(f"--set {key}: {table} is not a table, so set the whole of it.")
    given[last] = value
    return key


def _flat(grid: dict[str, Any]) -> dict[str, Any]:
    """`data.n` and `model.penalty` are other spellings of `n` and `penalty`. The last one holds."""
    pairs: list[tuple[str, Any]] = []
    for key, values in grid.items():
        is_table = key in ("data", "model") and isinstance(values, dict)
        pairs += values.items() if is_table else [(key, values)]
    return {key.removeprefix("data.").removeprefix("model."): values for key, values in pairs}


def _values(key: str, values: Any) -> list[Scalar]:
    if isinstance(values, dict):
        span = checked(GridRange, values, f"grid.{key}")
        ends: Any = *(span.log or span.linear), span.count
        spaced = np.geomspace(*ends) if span.log else np.linspace(*ends)
        spaced = spaced.round() if key in _COUNTS else spaced
        rounded = [float(f"{value:.12g}") for value in spaced]
        is_whole = all(value.is_integer() and abs(value) < 2**53 for value in rounded)
        values = [int(value) for value in rounded] if is_whole else rounded
    if not (isinstance(values, list) and values):
        raise ValueError(
            f"grid.{key}: Give a list of values, or a span like {{ log = [0.01, 1], count = 5 }}."
        )
    if not all(isinstance(value, bool | int | float | str) for value in values):
        raise ValueError(f"grid.{key}: Each value must be a number, text, true or false.")
    return list(dict.fromkeys(values))


def _data_path(file: str, code: OwnCode) -> str:
    """Return a data file's absolute path, or its glob."""
    path, folder = Path(code.paths.get(file, file)).expanduser(), code.folders[-1]
    return str(folder / path if (folder / path).exists() else glob.escape(str(folder)) / path)
