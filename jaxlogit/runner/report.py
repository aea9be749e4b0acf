"""A run folder's report: report.html, which needs no network, with its figures and tables."""

import base64
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
import tomli_w

from jaxlogit.runner.aggregate import describe, label
from jaxlogit.runner.config import read_presentation
from jaxlogit.runner.folder import CSV_FILES, Folder
from jaxlogit.runner.merging import load_run
from jaxlogit.runner.names import check_names, saved_names
from jaxlogit.runner.overview import tally
from jaxlogit.runner.own_code import IN_PYTHON
from jaxlogit.runner.result import Experiment
from jaxlogit.runner.schema import Format
from jaxlogit.text import printable

_HALF_PAGE_INCHES = 8  # a wider figure has a row to itself
_HEADINGS = {
    "cross_validate": "Cross-validation",
    "summary": "Coefficients",
    "anova": "Tests of each term",
    "wald_test": "Joint test",
    "predictions": "Mean predictions",
    "margins": "Average marginal effects",
    "bootstrap": "Bootstrap",
    "diagnostics": "The most influential rows",
    "validate": "Internal validation",
    "evaluate": "On held-out rows",
    "threshold": "Threshold",
}


def redraw(
    folders: Sequence[str | os.PathLike[str]],
    out: Path | None = None,
    config: str | os.PathLike[str] | None = None,
    kind: Format | None = None,
) -> Experiment:
    """Merge run folders and write their report anew, with another config's claims and figures.

    Without `out`, one folder is redrawn in place, and several go to a new one under runs/.
    """
    first = Path(folders[0]).expanduser()
    is_in_place = len(folders) == 1 and (out is None or out.resolve() == first.resolve())
    changes = (read_presentation(config) if config else {}) | ({"format": kind} if kind else {})
    with Folder.opened(first if is_in_place else out, "merged") as folder:
        experiment = load_run(*folders)
        experiment.config = experiment.config.model_copy(update=changes)
        if config:
            check_names(experiment.config, saved_names(experiment.runs, experiment.traces))
        if not is_in_place:
            folder.require_empty(has_code=bool(experiment.code))
        experiment.folder = folder.path
        experiment.judge_claims()
        write_sources(experiment, folder)
        write_folder(experiment, folder)
    return experiment


def write_sources(experiment: Experiment, folder: Folder) -> None:
    """Write what the experiment reruns from, and its analyses' figures."""
    files = {name: each for one in experiment.analyses for name, each in one.files().items()}
    for name, content in (experiment.code | files).items():
        folder.write(name, content)
    folder.write("resolved.toml", tomli_w.dumps(experiment.config.to_toml()))


def write_folder(experiment: Experiment, folder: Folder) -> None:
    """Write the results. results.json comes last, so a folder that says it is complete is."""
    folder.write_tables({name: getattr(experiment, name) for name in CSV_FILES})
    folder.write("table.tex", experiment.to_latex())
    folder.write("table.md", experiment.to_markdown())
    _write_page(experiment, folder)
    folder.write_results(experiment.to_json())


def _write_page(experiment: Experiment, folder: Folder) -> None:
    # A bad config need not wait for these imports.
    import jinja2

    from jaxlogit.plots.style import rendered
    from jaxlogit.runner.figures import draw_figures

    config, numbers = experiment.config, itertools.count(1)
    stale = {each for each in folder.figures() if each.parent == folder.path}

    def embed(files: Mapping[str, bytes]) -> str:
        """Each figure is also a file, for use elsewhere."""
        number = next(numbers)
        for kind in files.keys() & {"png", config.format}:
            folder.write(name := f"figure-{number}.{kind}", files[kind])
            stale.discard(folder.path / name)
        return f"data:image/png;base64,{base64.b64encode(files['png']).decode()}"

    figures = [
        (
            embed({kind: rendered(figure, kind) for kind in {"png", config.format}}),
            caption,
            figure.get_figwidth() > _HALF_PAGE_INCHES,
        )
        for figure, caption in draw_figures(experiment)
    ]
    analyses = [(each, [*map(embed, each.figures)]) for each in experiment.analyses]
    for file in stale:
        file.unlink()
    loader = jinja2.PackageLoader("jaxlogit.runner", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {"printable": printable, "describe": describe, "tally": tally}
    source = config.data.name or config.data.generator or config.data.file or ""
    likelihood = config.model.likelihood or ""
    page = pages.get_template("report.html").render(
        experiment=experiment,
        config=config,
        about=experiment.provenance,
        data_name=Path(source).name,
        likelihood=label(likelihood, [likelihood]),
        has_one_data_set=experiment.provenance["data"] and not experiment.roles["data"],
        has_objects=any(name.startswith(IN_PYTHON) for name in experiment.provenance["code"]),
        figures=figures,
        analyses=analyses,
        headings=_HEADINGS,
        irregular=_irregular(experiment),
        timing=experiment.timing.map(lambda x: f"{x:.2f}" if isinstance(x, float) else x),
        resolved=tomli_w.dumps(config.to_toml()),
    )
    folder.write("report.html", page)


def _irregular(experiment: Experiment) -> pd.DataFrame:
    """Return the runs that did not converge, with their seeds counted together."""
    axes = experiment.config.axes
    keys = [key for key in axes if key != "seed" and len(axes[key]) > 1]
    runs = experiment.runs[experiment.runs.status != "converged"]
    groups = runs.groupby([*keys, "status"], dropna=False, sort=False)
    table = groups.size().rename("runs").to_frame()
    if "gap" in runs:
        table["largest_gap"] = groups.gap.max().map("{:.2g}".format, na_action="ignore")
    if runs.reason.any():
        table["first_reason"] = groups.reason.first()
    table = table.reset_index()
    for key in table:
        table[key] = ["" if pd.isna(x) else label(x, axes.get(key, [])) for x in table[key]]
    return table
