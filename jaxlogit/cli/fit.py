"""`jaxlogit fit`."""

from dataclasses import dataclass
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from jaxlogit.cli import flags
from jaxlogit.cli.cluster import Cluster, own_share
from jaxlogit.cli.flags import Switch, Text, given, section, speaking_of_flags
from jaxlogit.cli.output import check_outputs
from jaxlogit.cli.startup import quick_imports
from jaxlogit.options import check_number
from jaxlogit.writing import replacing

if TYPE_CHECKING:
    from jaxlogit.models.cross_validation import CrossValidation
    from jaxlogit.models.result import Fit

_PICTURES = (".png", ".svg", ".pdf")


@section("Inference")
@dataclass(frozen=True)
class Inference:
    """
    Parameters
    ----------
    cov
        The standard errors: from the model, which is the default without --weights, or robust.
    cluster
        A column of groups, for cluster-robust errors and for the bootstrap to resample.
    method
        Wald tests, or likelihood-ratio tests with profile intervals (the default with --firth).
    level
        The coverage of the intervals.
    odds_ratios
        Add the odds ratios, with their intervals.
    margins
        Add the average marginal effect of each variable.
    bootstrap
        Add a bootstrap with this many replicates.
    plot
        Draw the coefficients and their intervals to a PNG, SVG or PDF file.
    """

    cov: Literal["model", "hc0", "hc1", "hc2", "hc3"] | None = None
    cluster: Text = None
    method: Literal["wald", "profile"] | None = None
    level: float = 0.95
    odds_ratios: Switch = False
    margins: Switch = False
    bootstrap: int | None = None
    plot: Path | None = None

    @property
    def needing_rows(self) -> list[str]:
        """The flags given that a streamed or distributed fit cannot serve."""
        names = ("cov", "cluster", "method", "margins", "bootstrap")
        return [f"--{name}" for name in names if getattr(self, name)]

    def check(self, is_distributed: bool) -> None:
        from jaxlogit.inference.table import critical_value

        if is_distributed and (flags := self.needing_rows):
            raise ValueError(f"{flags[0]} needs all the rows in one process. Leave it out.")
        critical_value(self.level)
        if self.bootstrap is not None:
            check_number("--bootstrap", self.bootstrap, least=2, whole=True)

    def results(self, fitted: "Fit", seed: int | None) -> dict[str, Any]:
        shared = given(cluster=self.cluster, level=self.level)
        summary = fitted.summary(cov=self.cov, method=self.method, **shared)
        found: dict[str, Any] = {"summary": summary}
        if self.odds_ratios:
            found["odds_ratios"] = summary.odds_ratios
        if self.margins:
            found["margins"] = fitted.margins(cov=self.cov, **shared)
        if self.bootstrap is not None:
            found["bootstrap"] = fitted.bootstrap(self.bootstrap, **given(seed=seed), **shared)
        return found


@section("With --penalty cv")
@dataclass(frozen=True)
class Tuning:
    """
    Parameters
    ----------
    folds
        A number of stratified folds, by default 5, or a column of fold labels.
    penalties
        The penalties to try. By default, 50 that span the useful range.
    plot_cv
        Draw the held-out log loss at each penalty to a PNG, SVG or PDF file.
    plot_path
        Draw the coefficients at each penalty to a PNG, SVG or PDF file.
    """

    folds: Text = None
    penalties: flags.Numbers = None
    plot_cv: Path | None = None
    plot_path: Path | None = None

    def check(self, penalty: Any) -> None:
        if penalty != "cv" and (names := list(given(self))):
            raise ValueError(f"--{names[0].replace('_', '-')} needs --penalty cv.")

    def run(self, files: list[str], target: str, keywords: dict[str, Any]) -> "CrossValidation":
        from jaxlogit.models.cross_validation import cross_validate

        folds = int(self.folds) if self.folds and self.folds.isdecimal() else self.folds
        own = given(folds=folds, penalties=self.penalties)
        return cross_validate(files, target, **given(**keywords | {"penalty": None}), **own)


@section("Decisions")
@dataclass(frozen=True)
class Decisions:
    """
    Parameters
    ----------
    evaluate
        A held-out file with labels: add its log loss, accuracy, AUC, Brier score and calibration.
    precision
        Choose a threshold, on the held-out file, that has this precision on new data.
    recall
        Choose a threshold, on the held-out file, that has this recall on new data.
    costs
        Choose the cheapest threshold, given what a false positive and a false negative cost.
    confidence
        How sure it must be that the precision or recall is met.
    plot_curves
        Draw the held-out ROC, precision-recall and calibration curves to a PNG, SVG or PDF file.
    """

    evaluate: Text = None
    precision: float | None = None
    recall: float | None = None
    costs: Annotated[tuple[float, float] | None, Parameter(negative=())] = None
    confidence: float = 0.95
    plot_curves: Path | None = None

    @property
    def goal(self) -> dict[str, Any]:
        return given(precision=self.precision, recall=self.recall, costs=self.costs)

    def check(self, training: list[str], held_out: list[str]) -> None:
        from jaxlogit.models.decisions import check_goal

        if self.evaluate is None and (self.goal or self.plot_curves):
            flag = next(iter(self.goal), "plot-curves")
            raise ValueError(f"--{flag} needs held-out rows. Name their file with --evaluate.")
        if self.goal:
            check_goal(self.precision, self.recall, self.costs, self.confidence)
            if set(map(realpath, training)) & set(map(realpath, held_out)):
                raise ValueError(
                    "A threshold needs rows that the fit has not seen. Evaluate on another file."
                )

    def results(self, fitted: "Fit") -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self.evaluate is not None:
            found["evaluation"] = fitted.evaluate(self.evaluate)
        if goal := self.goal:
            found["threshold"] = fitted.threshold(self.evaluate, confidence=self.confidence, **goal)
        return found


def fit(
    data: str,
    target: str,
    /,
    *,
    json: Switch = False,
    save: Path | None = None,
    rows: flags.Data | None = None,
    reading: flags.Reading | None = None,
    model: flags.Model | None = None,
    solver: flags.Solver | None = None,
    tuning: Tuning | None = None,
    inference: Inference | None = None,
    decisions: Decisions | None = None,
    job: Cluster | None = None,
) -> int:
    """Fit a logistic regression to a file, and print its summary.

    The exit status is 0 for a converged or separated fit, 1 for any other, and 2 for bad input.

    Parameters
    ----------
    data
        A CSV or Parquet file, or a glob in quotes.
    target
        The column to predict from all the others, or a formula such as "low ~ age + C(race)".
    json
        Print one JSON object instead of tables.
    save
        Save the model to this file, for jaxlogit predict.
    """
    with quick_imports():
        import jax

        from jaxlogit.cli.printing import as_json, as_text
        from jaxlogit.data.files import expand
        from jaxlogit.data.peers import Peers
        from jaxlogit.models.fit import fit_with

    inference, decisions, job = inference or Inference(), decisions or Decisions(), job or Cluster()
    keywords = given(rows, reading, model, solver, distributed=job.is_on)
    pictures = {"--plot": inference.plot, "--plot-curves": decisions.plot_curves}
    tuning, cv = tuning or Tuning(), None
    pictures |= {"--plot-cv": tuning.plot_cv, "--plot-path": tuning.plot_path}
    with speaking_of_flags():
        tuning.check(keywords.get("penalty"))
        inference.check(job.is_on)
        for flag, path in pictures.items():
            if path is not None and path.suffix.lower() not in _PICTURES:
                raise ValueError(f"{flag} {path} must end in one of {', '.join(_PICTURES)}.")
    with speaking_of_flags(), job.joined() as gather:
        reports = gather is None or jax.process_index() == 0
        with Peers(gather) as peers:
            files = expand(data)
            if reports:
                held_out = expand(decisions.evaluate or [])
                decisions.check(files, held_out)
                check_outputs({"--save": save, **pictures}, files + held_out)
            files = files if gather is None else own_share(files, peers)

        if keywords.get("penalty") == "cv":
            cv = tuning.run(files, target, keywords)
        fitted = cv.fit if cv else fit_with(files, target, keywords, not inference.needing_rows)
        with Peers(gather):  # the others stay until the results are safe
            if reports:
                results = inference.results(fitted, keywords.get("seed"))
                results |= decisions.results(fitted)
                results |= given(cross_validation=cv and (cv.to_dict() if json else cv))
                if save is not None:
                    fitted.save(save)
                if inference.plot is not None:
                    _save_figure(fitted.plot(results["summary"]), inference.plot)
                if decisions.plot_curves is not None:
                    _save_figure(results["evaluation"].plot(), decisions.plot_curves)
                if cv and tuning.plot_cv:
                    _save_figure(cv.plot(), tuning.plot_cv)
                if cv and tuning.plot_path:
                    _save_figure(cv.path.plot(cv.best_penalty), tuning.plot_path)
    if reports:
        print(as_json(fitted, results) if json else as_text(results))
    return 0 if fitted.status in ("converged", "separated") else 1


def _save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())
