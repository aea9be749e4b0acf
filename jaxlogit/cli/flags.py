"""The commands and their flags. One that is not given is None, so the library's default holds."""

import re
from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from jaxlogit.errors import suggest

SWITCH = {"action": "store_true"}
ON_OFF = {"action": BooleanOptionalAction}
NUMBERS = {"type": float, "nargs": "+"}
SEVERAL = {"nargs": "+", "action": "extend"}
MISSING = {"choices": ("error", "drop")}
FORMATS = {"choices": ("png", "svg", "pdf")}
FILES = "A CSV, Parquet, Excel or Stata file, a Parquet folder, or a glob in quotes."


class FlagParser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # -1e-3 is a value, not a flag
        self.flags: list[str] = []

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def section(self, title: str, about: str | None = None) -> Callable[..., None]:
        """A function that adds a flag, such as "--skip N", under this heading of the help."""
        group = self.add_argument_group(title, about)

        def add(usage: str, help: str, **settings: Any) -> None:
            name, *values = usage.split()
            if values:
                settings["metavar"] = values[0] if len(values) == 1 else tuple(values)
            if "default" in settings:
                help += f" By default {settings['default']}."
            self.flags += group.add_argument(name, help=help, **settings).option_strings

        return add


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """The command's name and its flags. Help and the version end in SystemExit."""
    about = "Logistic regression on JAX: fit data, verify derivations and run experiments."
    parser = FlagParser(prog="jaxlogit", description=about)
    parser.add_argument("--version", help="show the version and exit", action="store_true")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for add_flags, usage in (
        (_fit, "fit DATA TARGET"),
        (_predict, "predict MODEL DATA"),
        (_run, "run CONFIG"),
        (_report, "report DIR..."),
        (_verify, "verify [DERIVATION]"),
    ):
        name, text = usage.split()[0], add_flags.__doc__
        usage = f"jaxlogit {usage} [options]"
        add_flags(commands.add_parser(name, help=text, description=text, usage=usage))
    parsed, unknown = parser.parse_known_args(arguments or ["--help"])
    if vars(parsed).pop("version"):
        from importlib.metadata import version

        print(version("jaxlogit"))
        parser.exit()
    command = commands.choices.get(parsed.command, parser)
    if command is parser:
        parser.error("give a command")
    if unknown and unknown[0].startswith("-"):
        flag = unknown[0].split("=")[0]
        raise ValueError(f"Unknown flag {flag}. {suggest(flag, ['--help', *command.flags])}")
    if unknown:
        command.error(f"unexpected {unknown[0]!r}. Quote a formula or a glob")
    return vars(parsed)


def _fit(command: FlagParser) -> None:
    """Fit a logistic regression to a file, and print its summary."""
    command.epilog = "Exit status: 0 if converged or separated, 1 if not, and 2 for bad input."
    add = command.section("input and output")
    add("data DATA", FILES)
    add("target TARGET", 'The column to predict, or a formula such as "low ~ age + C(race)".')
    add("--json", "Print one JSON object instead of tables.", **SWITCH)
    add("--save FILE", "Save the model, for jaxlogit predict.", type=Path)

    add = command.section("data")
    add("--counts COLUMN", "Frequencies: a count of 3 is the row three times.")
    add("--weights COLUMN", "Sampling weights. Standard errors are then robust.")
    about = "Attempts, of which the target is the number or the share of successes."
    add("--trials COLUMN|N", about, type=count_or_name)
    add("--offset COLUMN", "Added to the score.")
    add("--groups COLUMN", "Matched sets or choices, for --likelihood conditional.")
    about = "balanced, or weights such as yes=5. They weight the fit, and no evaluation."
    add("--class-weight LABEL=X", about, nargs="+", action="extend")
    add("--intercept", "Whether to fit an intercept. By default there is one.", **ON_OFF)
    add("--positive LABEL", "The class to model, of two. By default, the last.")
    add("--reference LABEL", "The baseline class, of three or more. By default, the last.")
    add("--missing", "Refuse incomplete rows (the default), or drop and count them.", **MISSING)
    add("--memory-limit SIZE", "Such as 500MB. Files that need more are streamed.")
    _reading(command)

    add = command.section("model")
    add("--penalty X", "By default 0. With cv, cross-validation picks it.", type=strength)
    add("--l1-ratio X", "From 0 for ridge, the default, to 1 for the lasso.", type=float)
    about = "A multiplier of the penalty for each term in order, or some by name, as in age=0."
    add("--penalty-factor X|NAME=X", about, type=number_or_pair, nargs="+", action="extend")
    add("--standardize", "Whether the penalty ignores units. By default it does.", **ON_OFF)
    add("--firth", "Use Firth's bias reduction, which is finite under separation.", **SWITCH)
    add("--likelihood NAME", "ordinal, conditional, probit or cloglog. By default logistic.")

    add = command.section("solver")
    add("--solver NAME", "auto (the default), newton, lbfgs or gradient.")
    add("--learning-rate X", "For the gradient solver. By default, from the curvature.", type=float)
    add("--init X", "A starting coefficient for each term, in order.", **NUMBERS)
    add("--tol X", "The tolerance at which to stop.", type=float)
    add("--max-steps N", "The most updates to make.", type=int)
    add("--batch-size N", "Rows in each minibatch of the gradient solver.", type=int)
    add("--seed N", "For minibatches, folds and resamples. By default 0.", type=int)
    add("--stop-early", "Whether to stop on convergence. By default it does.", **ON_OFF)

    add = command.section("inference")
    errors = ("model", "hc0", "hc1", "hc2", "hc3")
    add("--cov", "Model-based errors (the default without --weights), or robust.", choices=errors)
    about = "Groups, for cluster-robust errors and to resample. Give it twice for two-way errors."
    add("--cluster COLUMN", about, action="append")
    tests = ("wald", "profile")
    add("--method", "Wald tests, or likelihood ratios (the default with --firth).", choices=tests)
    add("--level P", "The coverage of the intervals.", type=float, default=0.95)
    add("--odds-ratios", "Add the odds ratios, with their intervals.", **SWITCH)
    add("--anova", "Add a type II test of each term.", **SWITCH)
    add("--wald-test TERMS", 'Add a joint test of terms, such as "age + C(race)".', action="append")
    add("--proportional-odds", "Add a test of them, with --likelihood ordinal.", **SWITCH)
    add("--bootstrap N", "Add a bootstrap with this many replicates.", type=int)
    about = "Write the coefficients, or the --odds-ratios, as a paper's .tex, .md or .html table."
    add("--table FILE", about, type=Path)

    add = command.section("predictions and effects", "Both are means over the rows.")
    add("--predictions", "Add the mean probability, with its interval.", **SWITCH)
    add("--margins", "Add the average marginal effect of each variable.", **SWITCH)
    about = "Set a variable in every row: age=30,50, age=20:60:41, or age for its whole range."
    add("--at NAME[=VALUES]", about, **SEVERAL)
    add("--by COLUMN", "Take the means within each subgroup.", **SEVERAL)
    about = "Whose effects to give, by default all. age=30,50 compares those values."
    add("--variables NAME[=VALUES]", about, **SEVERAL)
    scales = ("difference", "ratio", "odds_ratio")
    add("--scale", "Of the effects. By default, differences of probabilities.", choices=scales)

    add = command.section("checks")
    add("--diagnostics FILE", "Write each row's residuals and influence, as CSV.", type=Path)
    add("--validate N", "Add metrics corrected for overfit by this many resamples.", type=int)
    about = "Or by cross-validation, in this many folds or a column's."
    add("--validate-folds N|COLUMN", about, type=count_or_name)

    add = command.section("with --penalty cv")
    add("--folds N|COLUMN", "A number of stratified folds, by default 5, or a column of labels.")
    add("--penalties N|X", "How many to try, by default 50, or their values.", **NUMBERS)

    add = command.section("decisions", "A threshold is chosen on the held-out file, and saved.")
    add("--evaluate FILE", "Held-out rows: add log loss, accuracy, AUC, Brier and calibration.")
    add("--unweighted", "Ignore the column of --weights in the held-out file.", **SWITCH)
    add("--precision P", "Choose a threshold that has this precision on new data.", type=float)
    add("--recall P", "Choose a threshold that has this recall on new data.", type=float)
    add("--costs FP FN", "Choose the cheapest, given what each mistake costs.", type=float, nargs=2)
    add("--confidence P", "How sure the precision or recall is.", type=float, default=0.95)

    add = command.section("plots", "Each goes to a PNG, SVG or PDF file.")
    add("--plot FILE", "The coefficients and their intervals.", type=Path)
    add("--plot-predictions FILE", "The --predictions, against --at and --by.", type=Path)
    add("--plot-margins FILE", "The --margins.", type=Path)
    add("--plot-curves FILE", "Held-out ROC, precision-recall and calibration curves.", type=Path)
    add("--plot-cv FILE", "The cross-validated log loss at each penalty.", type=Path)
    add("--plot-path FILE", "The coefficients at each penalty.", type=Path)

    add = command.section("several machines", "Run the same command in every process.")
    add("--coordinator HOST:PORT", "The address of process 0, which prints and saves.")
    add("--processes N", "How many there are. Each reads a share of the files.", type=int)
    add("--process-id I", "This process's number, from 0.", type=int)
    add("--distributed", "Take those three from Slurm, Open MPI or Kubernetes.", **SWITCH)


def _predict(command: FlagParser) -> None:
    """Write a CSV row for each row of data: the probability of each class, and the label."""
    command.epilog = "--offset, --groups, --missing and the CSV flags default to the fit's."
    add = command.section("input and output")
    add("model MODEL", "A file from jaxlogit fit --save.", type=Path)
    add("data DATA", f"{FILES} Columns are matched by name.")
    about = "Predict the positive class above this. By default the saved threshold, or 0.5."
    add("--threshold P", about, type=float)
    add("--out FILE", "The file to write. By default, standard output.", type=Path)
    add("--intervals", "Add a lower and an upper limit for each probability.", **SWITCH)
    add("--level P", "Their coverage. By default 0.95.", type=float)
    about = "A column to copy to the output, such as an identifier. It may be repeated."
    add("--keep COLUMN", about, action="append")
    about = "With missing, a row with a level that the fit never saw gets empty cells."
    add("--unseen", about, choices=("error", "missing"), default="error")
    add("--offset COLUMN", "Added to the score.")
    add("--groups COLUMN", "Within which a conditional model gives each row its share.")
    add("--missing", "With drop, an incomplete row gets empty cells.", **MISSING)
    _reading(command)


def _reading(command: FlagParser) -> None:
    add = command.section("CSV files and workbooks")
    add("--encoding NAME", "The text encoding, such as cp1252, if it is not UTF-8.")
    add("--decimal MARK", "The decimal mark, if it is not a point.")
    add("--thousands MARK", "The mark between thousands.")
    about = "How many lines stand above the header, or a list such as [1,2], counted from 0."
    add("--skip N|[LINES]", about, type=lines)
    add("--header", "Whether there is one. Without, the columns are x0, x1, ...", **ON_OFF)
    add("--sheet NAME", "The worksheet to read. By default, the first.")
    add("--na-values TEXT", "A missing value, such as -999. It may be repeated.", action="append")


def _run(command: FlagParser) -> None:
    """Run an experiment, check its claims and write a report."""
    add = command.section("input and output")
    add("config CONFIG", "A TOML file, or a config that ships with jaxlogit, such as quickstart.")
    add("--set KEY=VALUE", "Such as model.penalty=0.01. It may be repeated.", action="append")
    add("--out DIR", "For results.json and report.html. By default, under runs/.", type=Path)
    add("--format", "Save the figures in this format too.", **FORMATS)

    add = command.section("in parts")
    about = "Run only what --out lacks: after an interruption, or for more seeds or grid points."
    add("--resume", about, **SWITCH)
    add("--shard I/N", "Run one of N parts, counted from 0. jaxlogit report merges them.")


def _report(command: FlagParser) -> None:
    """Merge run folders, check their claims and redraw their report. It fits nothing."""
    add = command.section("input and output")
    add("folders DIR", "A folder from jaxlogit run, or several of one experiment.", nargs="+")
    about = "By default, one folder is redrawn in place, and several go under runs/."
    add("--out DIR", about, type=Path)
    add("--config FILE", "Take the title, claims and figures from this config.")
    add("--format", "Save the figures in this format too.", **FORMATS)


def _verify(command: FlagParser) -> None:
    """Check hand-derived gradients and Hessians against autodiff, and say what is wrong."""
    about = (
        "A Python file, which is run. It defines value(w, X, y), gradient(w, X, y) or hessian(w, "
        "X, y), or calls jaxlogit.verify. Without one, the built-in closed forms are checked."
    )
    command.section("input")("derivation DERIVATION", about, type=Path, nargs="?")


def strength(text: str) -> float | str:
    return text if text == "cv" else float(text)


def count_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def number_or_pair(text: str) -> float | str:
    return text if "=" in text else float(text)


def lines(text: str) -> int | list[int]:
    """A number of lines, or with brackets or commas a list of them."""
    if not re.search(r"[\[,]", text):
        return int(text)
    return [int(line) for line in text.strip("[]").split(",") if line.strip()]


def named_numbers(flag: str, pairs: Sequence[object]) -> dict[str, float]:
    """From arguments such as age=0. A name may itself hold "=", or any other sign."""
    named = {}
    for pair in pairs:
        name, equals, number = str(pair).rpartition("=")
        try:
            named[name] = float(number if equals else "")
        except ValueError:
            raise ValueError(f"{flag} takes pairs such as name=2, not {pair!r}.") from None
    return named


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
