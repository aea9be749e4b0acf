"""`Fit.predictions` and `Fit.margins`, and the tables that they return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from jaxlogit.data.design import Design
from jaxlogit.docstrings import documented
from jaxlogit.engine.host import host_settings
from jaxlogit.inference.covariance import Errors
from jaxlogit.inference.information import refuse_wide
from jaxlogit.inference.layout import outcome_labels
from jaxlogit.inference.response import Response, refuse_groups
from jaxlogit.inference.table import LEVEL, Table, critical_value, spelt
from jaxlogit.models.fitted import FittedModel
from jaxlogit.models.hypotheses import pandas_index
from jaxlogit.options import check_choice

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


At = Mapping[str, object] | Sequence[str] | str | None
Variables = dict[str, tuple[object, ...]]  # what tells a plot's rows apart
_AT_LIMIT = "The classes are separated, so a probability of 0 or 1 has no error or interval."
_MOST_PRINTED, _HEAD = 1000, 20  # rows; and how many of more are shown
_MOST_POINTS = 100  # new rows, for each to be named in a plot
_MOST_PLOTTED = 10_000  # new rows, for their variables to be kept


@dataclass(frozen=True, eq=False, repr=False)
class Predictions(Table):
    """What `Fit.predictions` returns: a `Table` whose `statistic` and `p_value` are blank.

    Attributes
    ----------
    outcome : str
        What the probabilities are of, in words.
    index : pandas.Index or None
        That of the new rows, if they were a DataFrame.
    """

    outcome: str
    _variables: Variables
    index: "pd.Index | None" = None

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each prediction. Those of a DataFrame's rows have its index."""
        table, index = super().table, self.index
        if index is None or not len(index):
            return table
        return table.set_axis(index[np.arange(len(table)) % len(index)])

    def plot(self) -> "Figure":
        """A curve with its band over a number, or points with intervals over a category.

        Any other variables have lines. So do the classes, or beside those, panels.
        """
        from jaxlogit.plots.effects import plot_effects

        return plot_effects(self, self._variables, self.outcome)

    def _shown(self) -> dict[str, object]:
        shown = super()._shown()
        if self.labels.keys() - {"term", "class"}:
            del shown["term"]  # which only repeats the others
        return shown

    def _on_screen(self) -> Table:
        if (n := len(self.columns["term"])) <= _MOST_PRINTED:
            return self
        head = {name: values[:_HEAD] for name, values in self.columns.items()}
        note = f"These are the first {_HEAD} of {n:,} rows. The attribute table has them all."
        return replace(self, columns=head, notes=(note, *self.notes))


@dataclass(frozen=True, eq=False, repr=False)
class Margins(Table):
    """What `Fit.margins` returns: a `Table` of average marginal effects, or of ratios.

    Attributes
    ----------
    scale : str
        "difference", "ratio" or "odds_ratio".
    """

    scale: str
    _variables: Variables  # empty without `at`

    def _is_ratio(self, title: str) -> bool:
        return self.scale != "difference" and title.startswith(("estimate", "lower", "upper"))

    def plot(self) -> "Figure":
        """The effects with their intervals. With `at`, each has a panel, as in `predictions`."""
        from jaxlogit.plots.coefficients import plot_coefficients
        from jaxlogit.plots.effects import plot_effects

        is_ratio = self.scale != "difference"
        title = self.scale.replace("_", " ").capitalize() if is_ratio else "Effect"
        if not self._variables:
            return plot_coefficients(self, True, title, is_ratio)
        return plot_effects(self, self._variables, title, self.columns["term"], float(is_ratio))


@documented
def predictions(
    fit: FittedModel,
    data: object = None,
    *,
    at: At = None,
    by: object = None,
    cov: str | None = None,
    cluster: object = None,
    level: float = LEVEL,
    offset: object = None,
) -> Predictions:
    """Predict probabilities with intervals: for each new row, or as means over the training rows.

    The means are predictive margins [1]_. Errors come from the delta method.

    Parameters
    ----------
    data : array, sparse matrix, table or path
        New rows. Without them, means over the training rows are given.
    offset : array or column name
        That of the new rows, as for `predict_proba`.

    Returns
    -------
    Predictions

    References
    ----------
    .. [1] Graubard and Korn (1999), Predictive margins with survey data.

    Examples
    --------
    >>> fit.predictions(at={"dose": [0, 1]}).table[["dose", "estimate", "lower", "upper"]].round(2)
       dose  estimate  lower  upper
    0     0      0.54   0.45   0.61
    1     1      0.88   0.79   0.93
    """
    from jaxlogit.inference.predictions import average_predictions

    critical_value(level)
    refuse_groups(fit.family, "predictions")
    outcome = "Probability"
    if fit.family.model.is_binary and not fit.encoding.has_trials:
        outcome += f" of {fit.encoding.target or 'y'} = {fit.positive}"
    if data is not None:
        if at is not None or by is not None:
            raise ValueError(
                "at and by average over the training rows. Give them or data, not both."
            )
        return _of_rows(fit, data, offset, cov, cluster, level, outcome)
    if offset is not None:
        raise ValueError("offset is for new rows. The training rows keep their own.")
    with fit._rows("predictions without data") as estimate:
        table = average_predictions(estimate, fit._errors_of(estimate, cov, cluster), level, at, by)
    variables = _for_plots(fit, table.labels, at) or {"rows": table.labels["term"]}
    return Predictions(**vars(table), outcome=outcome, _variables=variables)


@documented
def margins(
    fit: FittedModel,
    cov: str | None = None,
    level: float = LEVEL,
    *,
    cluster: object = None,
    variables: At = None,
    at: At = None,
    by: object = None,
    scale: str = "difference",
) -> Margins:
    """Estimate each variable's average effect on the probability, through every term that uses it.

    These are average marginal effects [1]_. Errors come from the delta method.

    Returns
    -------
    Margins

    References
    ----------
    .. [1] Wooldridge (2010), Econometric Analysis of Cross Section and Panel Data, chapter 15.

    Examples
    --------
    >>> fit.margins().table[["term", "estimate", "std_error"]].round(2)
       term  estimate  std_error
    0  dose      0.29       0.02
    1   age     -0.11       0.03
    """
    from jaxlogit.inference import margins as effects

    critical_value(level)
    check_choice("scale", scale, tuple(effects.SCALES))
    refuse_groups(fit.family, "margins")
    with fit._rows("margins") as estimate:
        refuse_wide(estimate, "margins")
        errors = fit._errors_of(estimate, cov, cluster)
        table = effects.margins(estimate, errors, level, variables, at, by, scale)
    return Margins(
        **vars(table), scale=scale, _variables=_for_plots(fit, table.labels, at) if at else {}
    )


def design_predictions(
    fit: FittedModel, design: Design, errors: Errors, level: float
) -> dict[str, np.ndarray]:
    """Return a table's numbers for rows already encoded. It gives NaN without a warning."""
    from jaxlogit.inference.predictions import row_predictions

    scores = fit.design_scores(design)
    scores[~design.is_complete] = np.nan
    with host_settings():
        response, is_separated = Response(fit.family), bool(fit.separated)
        return row_predictions(
            response, errors.covariance, design.X, scores, fit._params, level, is_separated
        )


def _of_rows(
    fit: FittedModel,
    data: object,
    offset: object,
    cov: str | None,
    cluster: object,
    level: float,
    outcome: str,
) -> Predictions:
    design, errors = fit._design(data, offset, None), fit._errors_for(cov, cluster)
    numbers, n = design_predictions(fit, design, errors, level), design.X.shape[0]
    fit._with_warning(numbers["estimate"][:n, None], design)
    C = 1 if fit.family.model.is_binary else len(fit.classes)
    labels = {"class": tuple(k for k in outcome_labels(fit.encoding) for _ in range(n))}
    columns = (labels if C > 1 else {}) | {"term": tuple(range(n)) * C}
    varying = {name: values * C for name, values in _varying(fit, data).items()}
    rows = tuple(map(str, range(n)) if n <= _MOST_POINTS else range(n))  # text gets no curve
    return Predictions(
        (*fit._named().summary.about, errors.described("Probabilities of new rows")),
        columns | numbers,
        level,
        (*errors.notes, *[_AT_LIMIT] * bool(fit.separated)),
        outcome,
        (labels if C > 1 else {}) | (varying or {"row": rows * C}),
        pandas_index(data),
    )


def _varying(fit: FittedModel, data: object) -> Variables:
    """Return the one or two variables that differ in a DataFrame's rows, if no more do."""
    if not hasattr(data, "nunique") or len(data) > _MOST_PLOTTED:  # type: ignore[arg-type]
        return {}
    table: pd.DataFrame = data
    names = [x for x in fit.encoding.variables if x in table and table[x].nunique() > 1]
    names.sort(key=lambda name: -table[name].nunique())
    return _for_plots(fit, {name: table[name].tolist() for name in names[: 2 * (len(names) <= 2)]})


def _for_plots(
    fit: FittedModel, labels: Mapping[str, Sequence[object]], at: At = None
) -> Variables:
    """Return the labels, with text for those that no curve should run over."""
    levels, grid = fit.encoding.variables, [at] if isinstance(at, str) else at
    return {
        name: tuple(
            map(spelt, values)
            if levels.get(name) or (grid and not {name, name[:-1]}.intersection(grid))
            else values
        )
        for name, values in labels.items()
        if name != "term"
    }
