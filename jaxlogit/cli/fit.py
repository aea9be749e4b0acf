"""`jaxlogit fit`."""

from os.path import realpath
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import jax

from jaxlogit.cli.cluster import Cluster, files_of_this_process
from jaxlogit.cli.flags import given, named_numbers
from jaxlogit.cli.messages import messages_as_flags
from jaxlogit.cli.output import check_outputs
from jaxlogit.cli.printing import as_json, as_text
from jaxlogit.cli.values import named_values
from jaxlogit.data.files.paths import expand
from jaxlogit.data.load import refuse_swapped
from jaxlogit.data.peers import Peers
from jaxlogit.errors import warn
from jaxlogit.inference.table import Table, critical_value
from jaxlogit.models.comparison import table
from jaxlogit.models.decisions import check_goal
from jaxlogit.models.fit import fit_with
from jaxlogit.models.result import Fit
from jaxlogit.options import KEYWORDS, check_number
from jaxlogit.writing import replacing

_PLOTS = ("plot", "plot_predictions", "plot_margins", "plot_curves", "plot_cv", "plot_path")
_PICTURES = (".png", ".svg", ".pdf")
_TABLES = {".tex": "to_latex", ".md": "to_markdown", ".html": "to_html"}
_GOALS = ("precision", "recall", "costs")
_OF_SINGLE_ROWS = ("predictions", "margins", "diagnostics", "validate", "validate_folds")
_NEED_ROWS = (  # in memory, in one process
    *("cov", "cluster", "method", "anova", "proportional_odds", "bootstrap"),
    *_OF_SINGLE_ROWS,
)
_NEED_ONE_OF = {
    **dict.fromkeys(["at", "by"], ("predictions", "margins")),
    **dict.fromkeys(["variables", "scale", "plot_margins"], ("margins",)),
    "plot_predictions": ("predictions",),
}


class Flags(SimpleNamespace):
    def among(self, *names: str) -> dict[str, Any]:
        """Return those of these flags that were given, keyed as they are typed: "--plot-cv"."""
        values = given(**{name: getattr(self, name) for name in names})
        return {f"--{k.replace('_', '-')}": v for k, v in values.items() if v is not False}


def fit(data: str, target: str, **values: Any) -> int:
    flags = Flags(**values)
    job = Cluster(flags.coordinator, flags.processes, flags.process_id, flags.distributed)
    keywords = given(**{name: values.get(name) for name in KEYWORDS})
    keywords["distributed"] = job.is_distributed
    if flags.class_weight == ["balanced"]:
        keywords["class_weight"] = "balanced"
    elif flags.class_weight:
        keywords["class_weight"] = named_numbers("--class-weight", flags.class_weight)
    if any(isinstance(each, str) for each in flags.penalty_factor or ()):
        keywords["penalty_factor"] = named_numbers("--penalty-factor", flags.penalty_factor)
    with messages_as_flags():
        refuse_swapped(data, target)
        _check(flags, job)
    with messages_as_flags(), job.joined() as gather:
        is_first_process = gather is None or jax.process_index() == 0
        with Peers(gather) as peers:
            files = expand(data)
            if is_first_process:
                _check_files(flags, files)
            files = files if gather is None else files_of_this_process(files, peers)
        cv = _cross_validate(files, target, keywords, flags) if flags.penalty == "cv" else None
        fitted = cv.fit if cv else fit_with(files, target, keywords, not flags.among(*_NEED_ROWS))
        with Peers(gather):  # the others stay until the results are safe
            if is_first_process:
                results = _results(fitted, flags) | given(cross_validation=cv)
                _save(fitted, results, flags)
    if is_first_process:
        print(as_json(fitted, results) if flags.json else as_text(results))
    return 0 if fitted.status in ("converged", "separated") else 1


def _check(flags: Flags, job: Cluster) -> None:
    """Refuse at once what would otherwise fail only after the fit."""
    for flag in flags.among("folds", "penalties", "plot_cv", "plot_path"):
        if flags.penalty != "cv":
            raise ValueError(f"{flag} needs --penalty cv.")
    for flag in flags.among(*_NEED_ROWS):
        if job.is_distributed:
            raise ValueError(f"{flag} needs all the rows in one process. Leave it out.")
    for flag in flags.among(*_GOALS, "plot_curves", "unweighted"):
        if flags.evaluate is None:
            raise ValueError(f"{flag} needs held-out rows. Name their file with --evaluate.")
    if flags.proportional_odds and flags.likelihood != "ordinal":
        raise ValueError("--proportional-odds needs --likelihood ordinal.")
    for flag in flags.among(*_OF_SINGLE_ROWS, "evaluate"):
        if flags.groups is not None:
            raise ValueError(f"{flag} does not apply to a model of groups. Leave it out.")
    for flag, path in flags.among(*_PLOTS).items():
        if path.suffix.lower() not in _PICTURES:
            raise ValueError(f"{flag} {path} must end in one of {', '.join(_PICTURES)}.")
    for name, others in _NEED_ONE_OF.items():
        for flag in () if flags.among(*others) else flags.among(name):
            raise ValueError(f"{flag} needs {' or '.join(f'--{each}' for each in others)}.")
    if flags.table and flags.table.suffix.lower() not in _TABLES:
        raise ValueError(f"--table {flags.table} must end in one of {', '.join(_TABLES)}.")
    if len(flags.among("validate", "validate_folds")) == 2:
        raise ValueError("Give --validate or --validate-folds, not both.")
    critical_value(flags.level)
    for flag, count in flags.among("bootstrap", "validate").items():
        check_number(flag, count, least=2, whole=True)
    if flags.among(*_GOALS):
        check_goal(flags.precision, flags.recall, flags.costs, flags.confidence)


def _check_files(flags: Flags, training: list[str]) -> None:
    held_out = expand(flags.evaluate or [])
    if flags.among(*_GOALS) and set(map(realpath, training)) & set(map(realpath, held_out)):
        raise ValueError(
            "A threshold needs rows that the fit has not seen. Evaluate on another file."
        )
    check_outputs(flags.among("save", "table", "diagnostics", *_PLOTS), training + held_out)


def _cross_validate(files: list[str], target: str, keywords: dict[str, Any], flags: Flags) -> Any:
    from jaxlogit.models.cross_validation import cross_validate

    folds = int(flags.folds) if flags.folds and flags.folds.isdecimal() else flags.folds
    penalties = flags.penalties
    if penalties and len(penalties) == 1 and penalties[0].is_integer():  # a count, as in Python
        penalties = int(penalties[0])
    own = {"penalty": None, "folds": folds, "penalties": penalties}
    return cross_validate(files, target, **given(**keywords | own))


def _results(fitted: Fit, flags: Flags) -> dict[str, Any]:
    shared = given(cluster=flags.cluster, level=flags.level)
    found: dict[str, Any] = {
        "summary": fitted.summary(cov=flags.cov, method=flags.method, **shared)
    }
    if flags.odds_ratios:
        found["odds_ratios"] = found["summary"].odds_ratios
    if flags.anova:
        method = {"profile": "lr"}.get(flags.method, flags.method)
        found["anova"] = fitted.anova(flags.cov, method, cluster=flags.cluster)
    if flags.wald_test:
        tests = [fitted.wald_test(x, flags.cov, cluster=flags.cluster) for x in flags.wald_test]
        found["wald_test"] = Table.joined(tests)
    means = given(cov=flags.cov, at=named_values("--at", flags.at, fitted.encoding), by=flags.by)
    if flags.predictions:
        found["predictions"] = fitted.predictions(**means, **shared)
    if flags.margins:
        variables = named_values("--variables", flags.variables, fitted.encoding)
        found["margins"] = fitted.margins(
            variables=variables, **given(scale=flags.scale), **means, **shared
        )
    if flags.among("validate", "validate_folds"):
        resampling = given(
            folds=flags.validate_folds, seed=flags.seed, cluster=flags.validate and flags.cluster
        )
        found["validation"] = fitted.validate(flags.validate, **resampling)
    if flags.proportional_odds:
        found["proportional_odds"] = fitted.proportional_odds_test(flags.cov, cluster=flags.cluster)
    if flags.bootstrap is not None:
        found["bootstrap"] = fitted.bootstrap(flags.bootstrap, **given(seed=flags.seed), **shared)
    rows: dict[str, Any] = {"weights": None} if flags.unweighted else {}
    if flags.evaluate is not None:
        found["evaluation"] = fitted.evaluate(flags.evaluate, **rows)
    if goal := given(precision=flags.precision, recall=flags.recall, costs=flags.costs):
        found["threshold"] = fitted.threshold(
            flags.evaluate, confidence=flags.confidence, **goal, **rows
        )
    return found


def _save(fitted: Fit, results: dict[str, Any], flags: Flags) -> None:
    cv: Any = results.get("cross_validation")
    if flags.save:
        if chosen := results.get("threshold"):
            fitted = fitted.with_threshold(chosen.threshold)
        elif chosen is not None:
            warn("No threshold attains the requirement, so the saved model predicts at 0.5.")
        fitted.save(flags.save)
    if flags.table:
        formatted = table(
            fitted,
            flags.odds_ratios,
            **{name: getattr(flags, name) for name in ("cov", "method", "level", "cluster")},
        )
        with replacing(flags.table) as draft:
            draft.write_text(getattr(formatted, _TABLES[flags.table.suffix.lower()])(), "utf-8")
    if flags.diagnostics:
        with replacing(flags.diagnostics) as draft:
            fitted.diagnostics().to_csv(draft, index_label="row")
    for name in ("predictions", "margins"):
        if path := getattr(flags, f"plot_{name}"):
            _save_figure(results[name].plot(), path)
    if flags.plot:
        _save_figure(fitted.plot(results["summary"]), flags.plot)
    if flags.plot_curves:
        _save_figure(results["evaluation"].plot(), flags.plot_curves)
    if flags.plot_cv:
        _save_figure(cv.plot(), flags.plot_cv)
    if flags.plot_path:
        _save_figure(cv.path.plot(cv.best_penalty), flags.plot_path)


def _save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format=path.suffix[1:].lower())
