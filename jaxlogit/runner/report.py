"""report.html: one file that needs no network."""

import base64
import io
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from jaxlogit.runner.claims import describe, show
from jaxlogit.runner.figures import draw_figures
from jaxlogit.runner.folder import Folder
from jaxlogit.runner.result import Experiment
from jaxlogit.text import printable

_MOST_ROWS = 200
_HEADINGS = {
    "cross_validate": "Cross-validation",
    "summary": "Coefficients",
    "margins": "Average marginal effects",
    "bootstrap": "Bootstrap",
    "evaluate": "On held-out rows",
    "threshold": "Threshold",
}


def write_report(experiment: Experiment, folder: Folder) -> None:
    saved: list[bytes] = []

    def embed(figure: Any) -> str:
        """Each figure is also a file, for use elsewhere."""
        figure.savefig(image := io.BytesIO(), format="png", dpi=150)
        saved.append(image.getvalue())
        folder.write(f"figure-{len(saved)}.png", saved[-1])
        return f"data:image/png;base64,{base64.b64encode(saved[-1]).decode()}"

    figures = [(embed(figure), caption) for figure, caption in draw_figures(experiment)]
    analyses = [
        {
            "heading": _HEADINGS[each.name],
            "settings": describe(each.settings),
            "text": str(each.result),
            "images": list(map(embed, each.plots())),
        }
        for each in experiment.analyses
    ]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    template = resources.files("jaxlogit.runner").joinpath("report.html").read_text("utf-8")
    data = experiment.plan.cases[0].data
    page = environment.from_string(template).render(
        experiment=experiment,
        config=experiment.plan.config,
        about=experiment.provenance,
        data_name=data.name or data.generator or Path(str(data.file)).name,
        has_one_data_set=all(case.data == data for case in experiment.plan.cases),
        figures=figures,
        analyses=analyses,
        overview=experiment.overview(),
        failed=_failed(experiment),
        timing=experiment.timing.map(lambda x: f"{x:.2f}" if isinstance(x, float) else x),
        resolved=(folder.path / "resolved.toml").read_text("utf-8"),
        most_rows=_MOST_ROWS,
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
