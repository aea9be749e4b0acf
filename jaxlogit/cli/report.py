"""`jaxlogit report`."""

from pathlib import Path

from jaxlogit.runner.report import redraw
from jaxlogit.runner.schema import Format


def report(folders: list[str], out: Path | None, config: str | None, format: Format | None) -> int:
    result = redraw(folders, out, config, format)
    print(result)
    return 0 if result.ok else 1
