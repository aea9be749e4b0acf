"""`Fit.diagnostics` and `Fit.validate`: checking a model on its own training rows."""

from typing import TYPE_CHECKING

from jaxlogit.inference.response import refuse_groups
from jaxlogit.models.fitted import FittedModel

if TYPE_CHECKING:
    import pandas as pd

    from jaxlogit.inference.validation import Validation

_REPLICATES = 200


def diagnostics(fit: FittedModel) -> "pd.DataFrame":
    """Each training row's fitted probability, residuals, leverage and Cook's distance.

    The columns are `fitted`, `pearson`, `deviance`, `leverage` and `cooks_distance`, as in R's
    `glm`, and the index is the data's. With three or more classes, `fitted` is the probability of
    the row's own class, and residuals have no sign.

    >>> fit.diagnostics().nlargest(5, "cooks_distance")
    """
    import pandas as pd

    from jaxlogit.inference.diagnostics import diagnostics as by_row

    refuse_groups(fit.family, "diagnostics")
    with fit._rows("diagnostics") as estimate:
        return pd.DataFrame(by_row(estimate), estimate.problem.dataset.used_index)


def validate(
    fit: FittedModel,
    bootstrap: int | None = None,
    *,
    folds: object = None,
    seed: int = 0,
    cluster: object = None,
) -> "Validation":
    """The AUC, Brier score, log loss and calibration slope, as they are and corrected for overfit.

    Parameters
    ----------
    bootstrap
        How many resamples estimate the optimism (Efron, 1983). By default 200.
    folds
        Cross-validate instead: a number of stratified folds, or each row's fold, as an array or a
        column's name.
    seed
        For the resamples or the folds.
    cluster
        A column or an array, by which the bootstrap resamples whole clusters.

    Examples
    --------
    >>> fit.validate(bootstrap=200).corrected["auc"]
    """
    from jaxlogit.inference import validation

    refuse_groups(fit.family, "validate")
    if folds is None:
        bootstrap = _REPLICATES if bootstrap is None else bootstrap
    elif bootstrap is not None:
        raise ValueError("Give bootstrap or folds, not both.")
    elif cluster is not None:
        raise ValueError("cluster is for the bootstrap. To hold out clusters, give them as folds.")
    with fit._rows("validate") as estimate:
        return validation.validate(estimate, bootstrap, folds, seed, cluster)
