"""`jaxlogit run`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter


def run(
    config: str,
    *,
    overrides: Annotated[
        list[str] | None, Parameter(name="--set", negative=(), json_list=False)
    ] = None,
    out: Path | None = None,
) -> int:
    """Run an experiment, check its claims and write a report.

    Parameters
    ----------
    config
        A TOML file, or the name of a config that ships with jaxlogit, such as quickstart.
    overrides
        key=value, such as model.penalty=0.01. It changes one setting, and may be repeated.
    out
        The folder for results.json and report.html. By default, a new one under runs/.
    """
    from jaxlogit.runner.run import run

    result = run(config, overrides=overrides or (), out=out)
    print(result)
    return 0 if result.ok else 1
