"""`Fit`: a fitted model, as a thin set of calls into the layers below."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from jaxlogit.core.model import Likelihood, RowFunction
from jaxlogit.inference.bootstrap import Bootstrap, bootstrap
from jaxlogit.inference.likelihood_ratio import LRTest, likelihood_ratio
from jaxlogit.inference.proportional_odds import proportional_odds_test
from jaxlogit.inference.summary import LEVEL
from jaxlogit.inference.table import Table
from jaxlogit.inference.wald import ChiSquareTest
from jaxlogit.models import assessment, decisions, effects, hypotheses, saving
from jaxlogit.models.fitted import FittedModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Fit(FittedModel):
    """A fitted model. It is immutable, and its numbers are in the data's own units."""

    def with_threshold(self, threshold: float) -> "Fit":
        """This model with another `default_threshold`, which `save` and a pickle keep.

        >>> fit.with_threshold(fit.threshold(held, precision=0.9).threshold).save("model.json")
        """
        if threshold is None:
            raise ValueError("The threshold is None, as it is when none attains the requirement.")
        return replace(self, default_threshold=self._checked_threshold(threshold))

    evaluate = decisions.evaluate
    threshold = decisions.threshold
    covariance = hypotheses.covariance
    design = hypotheses.design
    log_density = hypotheses.log_density
    delta_method = hypotheses.delta_method
    wald_test = hypotheses.wald_test
    anova = hypotheses.anova
    predictions = effects.predictions
    margins = effects.margins
    diagnostics = assessment.diagnostics
    validate = assessment.validate

    def proportional_odds_test(
        self, cov: str | None = None, *, cluster: Any = None
    ) -> ChiSquareTest:
        """Score tests of whether an ordinal model's slopes are the same at every cut."""
        with self._rows("proportional_odds_test") as estimate:
            return proportional_odds_test(estimate, cov, cluster)

    def bootstrap(
        self, replicates: int = 1000, seed: int = 0, *, level: float = LEVEL, cluster: Any = None
    ) -> Bootstrap:
        """Refit on resamples of the rows, or of whole clusters, for percentile intervals."""
        with self._rows("bootstrap") as estimate:
            return bootstrap(estimate, replicates, seed, level, cluster)

    def plot(self, table: Table | None = None, *, intercept: bool = False) -> "Figure":
        """The estimates and intervals of a summary (the default), margins or a bootstrap."""
        from jaxlogit.plots.coefficients import plot_coefficients

        if isinstance(table, effects.Predictions | effects.Margins):
            return table.plot()
        if table is not None and "estimate" not in table.columns:
            raise ValueError("plot takes a table of estimates, and this one has none.")
        return plot_coefficients(self.summary() if table is None else table, intercept)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its default summary as JSON, for `jl.load`. No rows are saved."""
        saving.save(self.without_rows(), path)

    def __getstate__(self) -> dict[str, Any]:
        return saving.pickled(self.without_rows())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(saving.unpickled(state)))

    def __deepcopy__(self, memo: Any = None) -> "Fit":
        return self  # it is immutable, and a copy by way of its state would lose the rows

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        dropped = f" ({self.n_dropped:,} dropped)" if self.n_dropped else ""
        aliased = f", aliased {self.aliased}" if self.aliased else ""
        return (
            f"<Fit {self.status.value}: {len(self.classes)} classes, {len(self.terms)} terms, "
            f"{self.n_rows:,} rows{dropped}, loglik {self.loglik:.6g}{aliased}>"
        )


def lr_test(small: Fit, large: Fit) -> LRTest:
    """The likelihood-ratio test of a model against a larger one that contains it.

    >>> jl.lr_test(jl.fit(births, "low ~ age"), jl.fit(births, "low ~ age + C(race)")).p_value
    """
    if not (isinstance(small, Fit) and isinstance(large, Fit)):
        raise ValueError("lr_test takes two fits: the smaller model, and then the larger.")
    with small._rows("lr_test") as inner, large._rows("lr_test") as outer:
        return likelihood_ratio(inner, outer)


def load(
    path: str | os.PathLike[str], *, likelihood: Likelihood | RowFunction | None = None
) -> Fit:
    """A model that `Fit.save` wrote. One with a row function of your own needs it again."""
    return Fit(**vars(saving.read(path, likelihood)))
