"""Putting runs together: those of several folders, or an earlier run's with a new one's."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from jaxlogit.runner.aggregate import describe, run_keys, summed_timing
from jaxlogit.runner.batch import HASH_DIGITS, Row
from jaxlogit.runner.result import TABLES, Experiment
from jaxlogit.runner.saved import read_folder
from jaxlogit.runner.schema import ANALYSES

T = TypeVar("T")


def load_run(folder: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Experiment:
    """Open what `run` saved. It fits nothing, and runs none of the experiment's code.

    Parameters
    ----------
    folder, *more : path
        Run folders, finished or not. Several are merged, such as the shards of one experiment, or
        runs of it with other seeds or grid points. A run that two of them hold counts once.

    Returns
    -------
    Experiment

    Examples
    --------
    >>> config = {"data": {"generator": "gaussian", "n": 200, "d": 2}, "seeds": 2}
    >>> folder = jl.run(config).folder
    >>> jl.load_run(folder).count
    '2 runs'
    """
    parts = [read_folder(Path(each).expanduser().absolute()) for each in (folder, *more)]
    return _merged(parts) if more else parts[0]


def changes(before: Experiment, now: Experiment) -> list[str]:
    """Return what keeps two experiments' runs from standing in one table."""
    old, new = before.config.to_toml(), now.config.to_toml()
    found = [
        f"grid.{key} is {'new' if key in now.config.grid else 'gone'}"
        for key in sorted(before.config.grid.keys() ^ now.config.grid.keys())
    ]
    for key in ("models", "solvers"):
        if (key in old) != (key in new):
            found.append(f"[{key}] is {'new' if key in new else 'gone'}")
        for name in old.get(key, {}).keys() & new.get(key, {}).keys():
            found += _differences(f"{key}.{name}", old[key][name], new[key][name])
    for key in (
        "data",
        "model",
        "metrics",
        "goal",
        *(k for k in ANALYSES if k in old and k in new),
    ):
        replaced = now.config.grid if key in ("data", "model") else {}
        found += _differences(key, old.get(key, {}), new.get(key, {}), replaced)
    then, about = before.provenance, now.provenance
    found += [
        f"the code of {name.removeprefix('code/').removeprefix('<python>:')} has changed"
        for name in then["code"].keys() & about["code"].keys()
        if then["code"][name] != about["code"][name]
    ]
    versions = (each["versions"]["jaxlogit"] for each in (then, about))
    return [*found, *_differences("jaxlogit's version", *versions)]


def _differences(
    place: str, old: Any, new: Any, ignored: Mapping[str, object] = {}
) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in dict.fromkeys(key for key in [*old, *new] if key not in ignored):
            inner = place if key == "settings" else f"{place}.{key}"
            yield from _differences(
                inner, old.get(key), new.get(key), ignored if key == "settings" else {}
            )
    elif old != new:
        old, new = ("unset" if each is None else f"{each!r:.60}" for each in (old, new))
        yield f"{place} was {old}, and is {new}"


def _merged(parts: Sequence[Experiment]) -> Experiment:
    seen: dict[str, Experiment] = {}  # one for each config: a thousand shards make too many pairs
    for part in parts:
        for other in seen.values():
            if found := changes(other, part):
                raise ValueError(
                    f"{other.folder} and {part.folder} are not one experiment: {'; '.join(found)}."
                )
        seen.setdefault(repr(part.config.axes), part)
    first, configs = parts[0], [part.config for part in parts]
    joined = {
        key: {name: each for config in configs for name, each in getattr(config, key).items()}
        for key in ("models", "solvers", "paths")
    }
    grid = {key: _union(each.grid[key] for each in configs) for key in first.config.grid}
    seeds = _union(each.seed_list for each in configs)
    analyses = {(a.name, describe(a.settings)): a for part in parts[::-1] for a in part.analyses}
    merged = replace(
        first,
        config=first.config.model_copy(
            update=joined
            | {"grid": grid, "seeds": seeds if seeds != [*range(len(seeds))] else len(seeds)}
        ),
        provenance=first.provenance
        | {
            "shard": None,
            "data": next((p.provenance["data"] for p in parts if p.provenance["data"]), {}),
            "classes": _union(part.provenance["classes"] for part in parts),
            "code": {k: v for part in parts for k, v in part.provenance["code"].items()},
        },
        code={name: each for part in parts for name, each in part.code.items()},
        timing=summed_timing([part.timing for part in parts]),
        verification=next((part.verification for part in parts if part.verification), {}),
        analyses=list(analyses.values()),
        notes=_union(part.notes for part in parts),
    )
    _fill(merged, parts)
    return merged


def _fill(merged: Experiment, parts: Sequence[Experiment]) -> None:
    """Give it each run once. It is complete if the folders of each config are, between them."""
    rows: dict[tuple[object, ...], Row] = {}
    tables: dict[str, list[pd.DataFrame]] = {name: [] for name in TABLES}
    draws: dict[tuple[object, ...], str] = {}
    of_config: dict[tuple[str, int], set[tuple[object, ...]]] = {}
    data_keys = [*merged.roles["data"], *["seed"] * merged.config.data.is_simulation]
    for part in parts:
        own, places = part.runs.to_dict("records"), {}
        keys = run_keys(own, merged.config.axes)
        of_config.setdefault((repr(part.config.axes), part.planned_runs), set()).update(keys)
        for row, key, draw in zip(own, keys, run_keys(own, data_keys), strict=True):
            digest = row["data_hash"] or part.provenance["data"].get("sha256", "") * (not draw)
            if digest and draws.setdefault(draw, digest)[:HASH_DIGITS] != digest[:HASH_DIGITS]:
                raise ValueError(f"{part.folder} was run on other data than the folders before it.")
            if key not in rows:
                places[row["run"]], rows[key] = len(rows), row
        for name in TABLES:
            table = getattr(part, name)
            table = table[table.run.isin(places)]
            tables[name].append(table.assign(run=table.run.map(places)))
    lacking = sum(planned - len(keys) for (_, planned), keys in of_config.items())
    merged.fill(list(rows.values()), tables)
    merged.planned_runs, merged.complete = len(rows) + lacking, not lacking
    merged.judge_claims()


def _union(lists: Iterable[Iterable[T]]) -> list[T]:
    return list(dict.fromkeys(each for values in lists for each in values))
