"""report.html: one file that needs no network."""

import base64
import io
import itertools
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from jaxlogit.runner.aggregate import describe, show
from jaxlogit.runner.figures import draw_figures
from jaxlogit.runner.folder import Folder
from jaxlogit.runner.result import Experiment, tally
from jaxlogit.text import printable

_HEADINGS = {
    "cross_validate": "Cross-validation",
    "summary": "Coefficients",
    "margins": "Average marginal effects",
    "bootstrap": "Bootstrap",
    "evaluate": "On held-out rows",
    "threshold": "Threshold",
}


def write_report(experiment: Experiment, folder: Folder) -> None:
    numbers = itertools.count(1)

    def embed(figure: Any) -> str:
        """Each figure is also a file, for use elsewhere."""
        figure.savefig(image := io.BytesIO(), format="png", dpi=150)
        folder.write(f"figure-{next(numbers)}.png", image.getvalue())
        return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"

    figures = [(embed(figure), caption) for figure, caption in draw_figures(experiment)]
    analyses = [(each, [*map(embed, each.plots())]) for each in experiment.analyses]
    loader = jinja2.PackageLoader("jaxlogit.runner", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters |= {"printable": printable, "describe": describe, "tally": tally}
    data = experiment.plan.cases[0].data
    page = pages.get_template("report.html").render(
        experiment=experiment,
        config=experiment.plan.config,
        about=experiment.provenance,
        data_name=data.name or data.generator or Path(str(data.file)).name,
        likelihood=Path(experiment.plan.config.model.likelihood or "").name,
        has_one_data_set=all(case.data == data for case in experiment.plan.cases),
        figures=figures,
        analyses=analyses,
        headings=_HEADINGS,
        failed=_failed(experiment),
        timing=experiment.timing.map(lambda x: f"{x:.2f}" if isinstance(x, float) else x),
        resolved=(folder.path / "resolved.toml").read_text("utf-8"),
    )
    folder.write("report.html", page)


def _failed(experiment: Experiment) -> pd.DataFrame:
    """The runs that did not converge, with their seeds counted together."""
    runs, keys = experiment.runs, [*experiment.plan.settings[:-1], "status"]
    groups = runs[runs.converged == 0].groupby(keys, dropna=False, sort=False)
    table = groups.size().rename("runs").to_frame()
    if "gap" in runs:
        table["largest_gap"] = groups.gap.max().map("{:.2g}".format)
    return table.reset_index().map(lambda cell: "" if pd.isna(cell) else show(cell))
