"""Writing a run folder. Whenever the process dies, it holds every batch that had finished."""

import json
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from jaxlogit.runner import own_code
from jaxlogit.text import spreadsheet_safe
from jaxlogit.writing import replacing, strict_json

RESULTS = "results.json"
CSV_FILES = ("traces", "coefficients", "runs")  # a run counts once it is in the last
LINE_END = "\r\n"
_OURS = (RESULTS, "report.html", "resolved.toml", "table.tex", "table.md")
_LOCK = ".lock"


class Folder:
    """A run folder that this process alone is writing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._written: list[Path] = []

    @classmethod
    @contextmanager
    def opened(cls, out: str | Path | None, name: str) -> Iterator["Folder"]:
        """Lock `out`, or else a new folder under runs/."""
        if out is None:
            out = Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
        path = Path(out).expanduser().absolute()
        is_new = not path.exists()
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(path / _LOCK).acquire(timeout=0)
        except filelock.Timeout:
            raise ValueError(
                f"Another run is writing to {out}. Give each its own folder."
            ) from None
        try:
            with lock:
                yield cls(path)
        finally:
            if not (path / RESULTS).exists():
                (path / _LOCK).unlink(missing_ok=True)
                with suppress(OSError):
                    path.rmdir() if is_new else None

    def require_empty(self, has_code: bool) -> None:
        """Refuse a folder in which a run would overwrite anything."""
        names = [*_OURS, *(f"{name}.csv" for name in CSV_FILES), *[own_code.FOLDER] * has_code]
        held = [name for name in names if (self.path / name).exists()]
        if held := held + [each.name for each in self.figures()]:
            resume = ", or resume that run" * (RESULTS in held)
            raise ValueError(
                f"{self.path} already holds {held[0]}, and is left as it is. Choose another "
                f"folder{resume}."
            )

    def figures(self) -> list[Path]:
        patterns = ("figure-[0-9]*.png", "figure-[0-9]*.svg", "figure-[0-9]*.pdf", "analyses/*")
        return [each for pattern in patterns for each in self.path.glob(pattern)]

    def write(self, name: str, content: str | bytes) -> None:
        """Write all of it or none, whenever the process dies."""
        encoded = content.encode(errors="replace") if isinstance(content, str) else content
        self._written.append(path := self.path / name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(encoded)

    def write_results(self, results: Mapping[str, Any]) -> None:
        """Write JSON with a line for each run."""
        about = {key: results[key] for key in results if key != "runs"}
        head = json.dumps(strict_json(about), indent=1, allow_nan=False).removesuffix("\n}")
        runs = ",\n  ".join(map(json.dumps, strict_json(results["runs"])))
        self.write(RESULTS, f'{head},\n "runs": [\n  {runs}\n ]\n}}\n')

    def write_tables(self, tables: Mapping[str, pd.DataFrame]) -> None:
        """Replace all of CSV_FILES as one, since they share the runs' numbers.

        Once runs.csv.new exists, `current` reads the new ones, whether or not they have moved.
        """
        self._move_tables()
        for name in CSV_FILES:
            self.write(f"{name}.csv.new", _csv(tables[name], header=True))
        self._move_tables()

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write(f"{name}.csv", _csv(table, header=True))

    def append(self, name: str, table: pd.DataFrame) -> None:
        with (self.path / f"{name}.csv").open("ab") as file:
            file.write(_csv(table, header=False).encode(errors="replace"))

    def release(self) -> None:
        """Undo a run that failed before any result, so that the command can be tried again."""
        for file in [*self._written, *(self.path / f"{name}.csv" for name in CSV_FILES)]:
            file.unlink(missing_ok=True)
        for folder in sorted({each for file in self._written for each in file.parents})[::-1]:
            if self.path in folder.parents:
                with suppress(OSError):
                    folder.rmdir()

    def _move_tables(self) -> None:
        for name in CSV_FILES:
            if (newest := current(self.path, name)).suffix == ".new":
                newest.replace(newest.with_suffix(""))


def current(folder: Path, name: str) -> Path:
    """Return the file that holds one of CSV_FILES."""
    new = folder / f"{name}.csv.new"
    return new if new.exists() and (folder / "runs.csv.new").exists() else new.with_suffix("")


def _csv(table: pd.DataFrame, header: bool) -> str:
    def safe(column: pd.Series) -> pd.Series:
        texts = (cell for cell in column.unique() if isinstance(cell, str))
        changed = {text: safe for text in texts if (safe := spreadsheet_safe(text)) != text}
        return column.replace(changed) if changed else column

    texts = {name: safe(table[name]) for name in table if table[name].dtype.kind == "O"}
    names = header and list(map(spreadsheet_safe, table.columns))
    return table.assign(**texts).to_csv(index=False, header=names, lineterminator=LINE_END)
