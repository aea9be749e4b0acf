"""A table of estimates with its heading and notes: as a DataFrame, as text and as HTML."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlogit.text import printable

if TYPE_CHECKING:
    import pandas as pd

NUMBERS = ("estimate", "std_error", "statistic", "p_value", "lower", "upper")
LEVEL = 0.95
_WIDTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Estimates or tests, which print as a table. The attribute `table` is their DataFrame.

    Attributes
    ----------
    heading : tuple of str
        The lines above the table, on the model and the method.
    columns : mapping
        Tuples of labels, such as "term", and then arrays of numbers.
    level : float
        The coverage of the intervals.
    notes : tuple of str
        Why any number is NaN, and what else a reader must know.
    """

    heading: tuple[str, ...]
    columns: Mapping[str, Any]
    level: float
    notes: tuple[str, ...]

    @staticmethod
    def joined(tables: "Sequence[Table]") -> "Table":
        """The rows of tables that have the same heading and columns."""
        first = tables[0]
        parts = {name: [each.columns[name] for each in tables] for name in first.columns}
        columns = {
            k: sum(x, ()) if k in first.labels else np.concatenate(x) for k, x in parts.items()
        }
        notes = dict.fromkeys(note for each in tables for note in each.notes)
        return Table(first.heading, columns, first.level, tuple(notes))

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each term, and with three or more classes a last column, `class`."""
        import pandas as pd

        order = sorted(self.columns, key=lambda name: name == "class")
        return pd.DataFrame({name: self.columns[name] for name in order})

    @property
    def labels(self) -> dict[str, tuple[object, ...]]:
        """The columns that say what each row is."""
        return {name: x for name, x in self.columns.items() if not isinstance(x, np.ndarray)}

    def _is_ratio(self, title: str) -> bool:
        """Whether 1 means no effect in this column."""
        return title == "odds_ratio" or ("odds_ratio" in self.columns and title[:5] in NUMBERS)

    def _on_screen(self) -> "Table":
        """What is printed of it."""
        return self

    def _shown(self) -> dict[str, Any]:
        """The columns to print, by title."""
        percent = f"{100 * self.level:g}%"
        titles = {"lower": f"lower {percent}", "upper": f"upper {percent}"}
        return {titles.get(name, name): values for name, values in self.columns.items()}

    def _footing(self) -> list[str]:
        return list(self.notes)

    def _cells(self) -> tuple[list[list[str]], int]:
        """Columns of text with their titles, less those wholly withheld; and how many are names."""
        columns = [
            [title, *(_number(value, title, self._is_ratio(title)) for value in values)]
            if isinstance(values, np.ndarray)
            else [
                printable(title),
                *("" if value is None else printable(spelt(value)) for value in values),
            ]
            for title, values in self._shown().items()
        ]
        names = len(self.labels.keys() & self._shown().keys())
        return columns[: names + 1] + [c for c in columns[names + 1 :] if any(c[1:])], names

    def __repr__(self) -> str:
        from rich.cells import cell_len  # in a terminal, some characters take two cells

        def padded(cells: list[str], left: bool) -> list[str]:
            most = max(map(cell_len, cells))
            align = str.ljust if left else str.rjust
            return [align(cell, most - cell_len(cell) + len(cell)) for cell in cells]

        shown = self._on_screen()
        columns, names = shown._cells()
        columns = [padded(column, left=j < names) for j, column in enumerate(columns)]
        titles, *body = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
        rule = "-" * cell_len(titles)
        heading, footing = (
            [textwrap.fill(printable(line), _WIDTH, subsequent_indent="  ") for line in lines]
            for lines in (self.heading, shown._footing())
        )
        return "\n".join([*heading, *[""] * bool(heading), titles, rule, *body, rule, *footing])

    def to_latex(self) -> str:
        """The table as a LaTeX `tabular`, and its notes. Names are escaped, and need no package."""
        from jaxlogit import markup

        return markup.to_latex(*self._cells(), self._footing())

    def to_markdown(self) -> str:
        """The table in Markdown, and its notes."""
        from jaxlogit import markup

        return markup.to_markdown(*self._cells(), self._footing())

    def to_html(self) -> str:
        """The table in HTML, with its heading and notes."""
        from jaxlogit import markup

        return markup.to_html(*self._cells(), self._footing(), self.heading)

    def _repr_html_(self) -> str:
        return self._on_screen().to_html()


def wald(estimate: np.ndarray, std_error: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """The NUMBERS, from the normal distribution."""
    with np.errstate(all="ignore"):
        statistic, reach = estimate / std_error, critical_value(level) * std_error
    limits = estimate - reach, estimate + reach
    numbers = estimate, std_error, statistic, p_values(statistic), *limits
    return dict(zip(NUMBERS, numbers, strict=True))


def p_values(statistic: np.ndarray) -> np.ndarray:
    """Two-sided."""
    return np.array([math.erfc(abs(z) / math.sqrt(2)) for z in statistic])


def critical_value(level: float) -> float:
    from statistics import NormalDist

    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return -NormalDist().inv_cdf((1 - float(level)) / 2)


def spelt(label: object) -> str:
    """A label as text. A step of a grid has no need of all its digits."""
    return f"{label:.10g}" if isinstance(label, float) else str(label)


def _number(value: float, name: str, is_ratio: bool) -> str:
    """Empty for NaN."""
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return f"{value:+}"
    if name == "p_value":
        return "<1e-300" if value < 1e-300 else f"{value:.1e}" if value < 1e-3 else f"{value:.4f}"
    if name == "df":
        return f"{value:d}"
    if name == "statistic":
        return f"{value:.2f}"
    if 1e-12 < abs(value - 1) < 1e-3 and is_ratio:  # which must not pass for no effect
        return f"{value:.{1 - math.floor(math.log10(abs(value - 1)))}f}"
    if 1e-4 <= abs(value) < 0.01:
        return f"{value:.6f}"
    return f"{value:.4f}" if 0.01 <= abs(value) < 1e5 or value == 0 else f"{value:.3e}"
