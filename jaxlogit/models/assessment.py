"""`Fit.diagnostics` and `Fit.validate`: checking a model on its own training rows."""

from typing import TYPE_CHECKING

from jaxlogit.docstrings import documented
from jaxlogit.inference.response import refuse_groups
from jaxlogit.models.fitted import FittedModel

if TYPE_CHECKING:
    import pandas as pd

    from jaxlogit.inference.validation import Validation

_REPLICATES = 200


def diagnostics(fit: FittedModel) -> "pd.DataFrame":
    """Return each training row's fitted probability, residuals and influence [1]_.

    With three or more classes, `fitted` is the probability of the row's own class, and residuals
    have no sign [2]_.

    Returns
    -------
    DataFrame
        The columns `fitted`, `pearson`, `deviance`, `leverage` and `cooks_distance`, as in R's
        `glm`, with the data's index.

    References
    ----------
    .. [1] Pregibon (1981), Logistic regression diagnostics.
    .. [2] Lesaffre and Albert (1989), Multiple-group logistic regression diagnostics.

    Examples
    --------
    >>> fit.diagnostics().nlargest(2, "cooks_distance").index.tolist()
    [24, 44]
    """
    import pandas as pd

    from jaxlogit.inference.diagnostics import diagnostics as by_row

    refuse_groups(fit.family, "diagnostics")
    with fit._rows("diagnostics") as estimate:
        return pd.DataFrame(by_row(estimate), estimate.problem.dataset.used_index)


@documented
def validate(
    fit: FittedModel,
    bootstrap: int | None = None,
    *,
    folds: object = None,
    seed: int = 0,
    cluster: object = None,
) -> "Validation":
    """Correct the AUC, Brier score, log loss and calibration slope for overfit.

    Parameters
    ----------
    bootstrap : int
        How many resamples estimate the optimism [1]_. By default 200.
    folds : int, array or column name
        Cross-validate instead: in this many stratified folds, or given each row's fold.
    cluster : array or column name
        Each row's cluster, for the bootstrap to resample whole clusters.

    Returns
    -------
    Validation
        Each metric on the training rows, and as it is expected on new ones.

    References
    ----------
    .. [1] Efron (1983), Estimating the error rate of a prediction rule: improvement on
       cross-validation.

    Examples
    --------
    >>> checked = fit.validate(bootstrap=50)
    >>> checked.corrected["log_loss"] > checked.apparent["log_loss"]
    True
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
