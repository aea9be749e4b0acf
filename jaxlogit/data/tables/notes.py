"""Which of the lines that a fit skipped are to be skipped in a new file too.

A new file may have rows where the old one had notes. So a model remembers a checksum of each note,
and skips a line only if it holds that note again. Lines above a header are always skipped.
"""

import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from jaxlogit.data.files.formats import as_text, explained
from jaxlogit.data.files.header import is_figure, sample_size
from jaxlogit.data.names import respell, spell
from jaxlogit.options import DataOptions

Variables = Mapping[str, Sequence[object] | None]  # each column's levels, or None for numbers


def notes_of(paths: Sequence[str], options: DataOptions, variables: Variables) -> set[int]:
    """Return the checksums of the skipped lines that the model could not take for rows."""

    def is_usable(cell: str, levels: Sequence[object] | None) -> bool:
        is_level = levels is not None and cell in map(spell, levels)
        is_text = levels is not None and isinstance(levels[0], str)
        return is_level or (bool(cell) and not is_text and is_figure(cell))

    lines = (cells for path in paths for _, cells in _skipped(path, options, variables))
    notes = (cells for cells in lines if not all(map(is_usable, cells, variables.values())))
    return set(map(_checksum, notes))


def skipping_notes(
    path: str, options: DataOptions, variables: Variables, notes: Collection[int]
) -> DataOptions:
    """Return the fit's options for this file, without the lines of `skip` that hold no note."""
    rows = [k for k, cells in _skipped(path, options, variables) if _checksum(cells) not in notes]
    return replace(options, skip=sorted({*_listed(options)} - {*rows})) if rows else options


def _listed(options: DataOptions) -> Sequence[int]:
    """Without a header, nothing shows that the first lines are no rows, so they count too."""
    return options.lines_listed or range(options.lines_above * (options.header is False))


def _skipped(
    path: str, options: DataOptions, variables: Variables
) -> Iterator[tuple[int, list[str]]]:
    """Yield each skipped line that could be a row, with its cells in the model's columns."""
    if not (listed := _listed(options)):
        return
    options = replace(options, skip=listed)
    with explained(path, options):
        text = as_text(path, options, max(listed) + sample_size(options))
        rows = text.skipped_rows() if text else {}
    for line, row in rows.items():
        cells = dict(zip(respell(list(row), variables), row.values(), strict=True))
        yield line, [cells.get(name, "") for name in variables]


def _checksum(cells: list[str]) -> int:
    return zlib.crc32("\0".join(cells).encode())
