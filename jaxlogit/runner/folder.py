"""The run folder. At every moment it says truly whether the experiment is complete."""

import json
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from jaxlogit.text import spreadsheet_safe
from jaxlogit.writing import replacing, strict_json

RESULTS = "results.json"
_OURS = (RESULTS, "report.html", "resolved.toml", "runs.csv", "traces.csv", "coefficients.csv")


class Folder:
    def __init__(self, out: Any, name: str) -> None:
        """Claim `out`, or else a new folder under runs/."""
        if out is None:
            out = Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
        self.path = Path(out).expanduser().absolute()
        self._is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        if not self._files():
            with suppress(FileExistsError), (self.path / RESULTS).open("x") as file:
                file.write('{"complete": false, "ok": false, "runs": []}\n')
                return
        held = next(iter(self._files()), self.path / RESULTS).name
        raise ValueError(
            f"{out} already holds {held}, and is left as it is. Choose another folder."
        )

    def write(self, name: str, content: str | bytes) -> None:
        """All of it or none, whenever the process dies."""
        encoded = content.encode(errors="replace") if isinstance(content, str) else content
        with replacing(self.path / name) as draft:
            draft.write_bytes(encoded)

    def write_results(self, results: Mapping[str, Any]) -> None:
        self.write(RESULTS, json.dumps(strict_json(results), indent=1, allow_nan=False) + "\n")

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write(name, _csv(table, header=True))

    def append(self, name: str, table: pd.DataFrame) -> None:
        with (self.path / name).open("ab") as file:
            file.write(_csv(table, header=file.tell() == 0).encode(errors="replace"))

    def release(self) -> None:
        """Undo a run that failed before any result, so that the command can be tried again."""
        for file in self._files():
            file.unlink()
        if self._is_new:
            with suppress(OSError):
                self.path.rmdir()

    def _files(self) -> list[Path]:
        named = [self.path / name for name in _OURS if (self.path / name).exists()]
        return [*named, *self.path.glob("figure-[0-9]*.png")]


def _csv(table: pd.DataFrame, header: bool) -> str:
    def safe(cell: Any) -> Any:
        return spreadsheet_safe(cell) if isinstance(cell, str) else cell

    texts = {name: table[name].map(safe) for name in table if table[name].dtype.kind == "O"}
    return table.assign(**texts).to_csv(index=False, header=header, lineterminator="\r\n")
