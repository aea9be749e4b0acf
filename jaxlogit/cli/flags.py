"""The commands and their flags. One that is not given is None, so the library's default holds."""

import re
from argparse import ArgumentParser, BooleanOptionalAction
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from jaxlogit.docstrings import meaning
from jaxlogit.errors import suggest

SWITCH = {"action": "store_true"}
ON_OFF = {"action": BooleanOptionalAction}
NUMBERS = {"type": float, "nargs": "+"}
SEVERAL = {"nargs": "+", "action": "extend"}
MISSING = {"choices": ("error", "drop")}
FORMATS = {"choices": ("png", "svg", "pdf")}


class FlagParser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # -1e-3 is a value, not a flag
        self.flags: list[str] = []

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def section(self, title: str, about: str | None = None) -> Callable[..., None]:
        """Return a function that adds a flag, such as "--skip N", under this heading of the help.

        Without a `help` of its own, a flag has that of the Python keyword, and then `more`.
        """
        group = self.add_argument_group(title, about)

        def add(usage: str, help: str = "", more: str = "", **settings: Any) -> None:
            name, *values = usage.split()
            help = help or f"{_keyword_help(name)} {more}"
            if "default" in settings and "By default" not in help:
                help += f" By default {settings['default']}."
            if values:
                settings["metavar"] = values[0] if len(values) == 1 else tuple(values)
            self.flags += group.add_argument(name, help=help, **settings).option_strings

        return add


def _keyword_help(flag: str) -> str:
    """Return the meaning of a flag's keyword, with any other keyword in it spelt as a flag."""
    text = meaning(flag.removeprefix("--").replace("-", "_"))
    return re.sub(r"`(\w+)`", lambda found: f"--{found[1].replace('_', '-')}", text)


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
    add("data DATA", more="Quote a glob.")
    add("target TARGET")
    add("--json", "Print one JSON object instead of tables.", **SWITCH)
    add("--save FILE", "Save the model, for jaxlogit predict.", type=Path)

    add = command.section("data")
    add("--counts COLUMN")
    add("--weights COLUMN")
    add("--trials COLUMN|N", type=count_or_name)
    add("--offset COLUMN")
    add("--groups COLUMN")
    add("--class-weight LABEL=X", more="For example, yes=5.", nargs="+", action="extend")
    add("--intercept", **ON_OFF)
    add("--positive LABEL")
    add("--reference LABEL")
    add("--missing", **MISSING)
    add("--memory-limit SIZE")
    _reading(command)

    add = command.section("model")
    add("--penalty X", more="With cv, cross-validation picks it.", type=strength)
    add("--l1-ratio X", type=float)
    add(
        "--penalty-factor X|NAME=X",
        more="For example, age=0.",
        type=number_or_pair,
        nargs="+",
        action="extend",
    )
    add("--standardize", **ON_OFF)
    add("--firth", **SWITCH)
    add("--likelihood NAME")

    add = command.section("solver")
    add("--solver NAME")
    add("--learning-rate X", type=float)
    add("--init X", **NUMBERS)
    add("--tol X", type=float)
    add("--max-steps N", type=int)
    add("--batch-size N", type=int)
    add("--seed N", type=int)
    add("--stop-early", **ON_OFF)

    add = command.section("inference")
    errors = ("model", "hc0", "hc1", "hc2", "hc3")
    add("--cov", choices=errors)
    add("--cluster COLUMN", more="Give it twice for two-way errors.", action="append")
    tests = ("wald", "profile")
    add("--method", "Wald tests, or likelihood ratios (the default with --firth).", choices=tests)
    add("--level P", type=float, default=0.95)
    add("--odds-ratios", "Add the odds ratios, with their intervals.", **SWITCH)
    add("--anova", "Add a type II test of each term.", **SWITCH)
    add("--wald-test TERMS", 'Add a joint test of terms, such as "age + C(race)".', action="append")
    add(
        "--proportional-odds", "Add a test of that assumption, with --likelihood ordinal.", **SWITCH
    )
    add("--bootstrap N", "Add a bootstrap with this many replicates.", type=int)
    add(
        "--table FILE",
        "Write the coefficients, or the --odds-ratios, as a paper's .tex, .md or .html table.",
        type=Path,
    )

    add = command.section("predictions and effects", "Both are means over the rows.")
    add("--predictions", "Add the mean probability, with its interval.", **SWITCH)
    add("--margins", "Add the average marginal effect of each variable.", **SWITCH)
    add("--at NAME[=VALUES]", more="For example, age=30,50 or age=20:60:41.", **SEVERAL)
    add("--by COLUMN", **SEVERAL)
    add("--variables NAME[=VALUES]", more="For example, age=30,50.", **SEVERAL)
    scales = ("difference", "ratio", "odds_ratio")
    add("--scale", choices=scales)

    add = command.section("checks")
    add("--diagnostics FILE", "Write each row's residuals and influence, as CSV.", type=Path)
    add("--validate N", "Add metrics corrected for overfit by this many resamples.", type=int)
    add(
        "--validate-folds N|COLUMN",
        "Or by cross-validation, in this many folds or a column's.",
        type=count_or_name,
    )

    add = command.section("with --penalty cv")
    add("--folds N|COLUMN", more="By default 5.")
    add("--penalties N|X", **NUMBERS)

    add = command.section("decisions", "A threshold is chosen on the held-out file, and saved.")
    add("--evaluate FILE", "Held-out rows: add log loss, accuracy, AUC, Brier and calibration.")
    add("--unweighted", "Ignore the column of --weights in the held-out file.", **SWITCH)
    add("--precision P", type=float)
    add("--recall P", type=float)
    add("--costs FP FN", type=float, nargs=2)
    add("--confidence P", type=float, default=0.95)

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
    add("data DATA", more="Quote a glob. Columns are matched by name.")
    add(
        "--threshold P",
        "Predict the positive class above this. By default the saved threshold, or 0.5.",
        type=float,
    )
    add("--out FILE", "The file to write. By default, standard output.", type=Path)
    add("--intervals", "Add a lower and an upper limit for each probability.", **SWITCH)
    add("--level P", type=float)
    add(
        "--keep COLUMN",
        "A column to copy to the output, such as an identifier. It may be repeated.",
        action="append",
    )
    add(
        "--unseen",
        "With missing, a row with a level that the fit never saw gets empty cells.",
        choices=("error", "missing"),
        default="error",
    )
    add("--offset COLUMN")
    add("--groups COLUMN", "Within which a conditional model gives each row its share.")
    add("--missing", "With drop, an incomplete row gets empty cells.", **MISSING)
    _reading(command)


def _reading(command: FlagParser) -> None:
    add = command.section("CSV files and workbooks")
    add("--encoding NAME")
    add("--decimal MARK")
    add("--thousands MARK")
    add("--skip N|[LINES]", type=lines)
    add("--header", **ON_OFF)
    add("--sheet NAME")
    add("--na-values TEXT", more="It may be repeated.", action="append")


def _run(command: FlagParser) -> None:
    """Run an experiment, check its claims and write a report."""
    add = command.section("input and output")
    add("config CONFIG", "A TOML file, or a config that ships with jaxlogit, such as quickstart.")
    add("--set KEY=VALUE", "Such as model.penalty=0.01. It may be repeated.", action="append")
    add("--out DIR", "For results.json and report.html. By default, under runs/.", type=Path)
    add("--format", "Save the figures in this format too.", **FORMATS)

    add = command.section("in parts")
    add("--resume", **SWITCH)
    add("--shard I/N", more="See jaxlogit report.")


def _report(command: FlagParser) -> None:
    """Merge run folders, check their claims and redraw their report. It fits nothing."""
    add = command.section("input and output")
    add("folders DIR", "A folder from jaxlogit run, or several of one experiment.", nargs="+")
    add(
        "--out DIR",
        "By default, one folder is redrawn in place, and several go under runs/.",
        type=Path,
    )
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
    """Parse arguments such as age=0 into a mapping. A name may itself hold "="."""
    named = {}
    for pair in pairs:
        name, equals, number = str(pair).rpartition("=")
        try:
            named[name] = float(number if equals else "")
        except ValueError:
            raise ValueError(f"{flag} takes pairs such as name=2, not {pair!r}.") from None
    return named


def given(**flags: Any) -> dict[str, Any]:
    """Return the flags that are not None."""
    return {name: value for name, value in flags.items() if value is not None}
