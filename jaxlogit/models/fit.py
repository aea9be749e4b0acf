"""`fit`: from data as people have it to a Fit."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxlogit.core.model import Likelihood
from jaxlogit.data.checks import ROW_COLUMNS, one_number
from jaxlogit.data.load import load
from jaxlogit.data.peers import Peers
from jaxlogit.engine import progress
from jaxlogit.engine.estimate import Status
from jaxlogit.engine.fit_one import fit_one
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.problem import Problem
from jaxlogit.engine.sources.cluster import job_gather
from jaxlogit.errors import warn
from jaxlogit.inference.layout import listing
from jaxlogit.models.result import Fit
from jaxlogit.options import GROUPS, DataOptions, split_keywords, takes


@takes(*GROUPS)
def fit(data: Any, target: Any, **keywords: Any) -> Fit:
    """Fit a logistic regression, or another likelihood of a linear score.

    It maximises the likelihood, less any `penalty`, in float64. The default solver takes Newton or
    quasi-Newton steps [1]_. Collinear terms and separation [2]_ are found and reported.

    Returns
    -------
    Fit
        The model, with its estimates and status, and methods for prediction and inference.

    Warns
    -----
    FitWarning
        If the classes are separated, or the solver does not converge.

    References
    ----------
    .. [1] Nocedal and Wright (2006), Numerical Optimization.
    .. [2] Albert and Anderson (1984), On the existence of maximum likelihood estimates in logistic
       regression models.

    Examples
    --------
    >>> jl.fit(data, "y ~ dose + age").terms
    ('dose', 'age')
    >>> jl.fit(X, y, penalty=0.1, l1_ratio=1).coef.round(2)
    array([ 0.85, -0.05])
    """
    return fit_with(data, target, keywords)


def fit_with(data: Any, target: Any, keywords: Mapping[str, Any], stream: bool = True) -> Fit:
    """Do the work of `fit`. Without `stream`, refuse files that exceed the memory limit."""
    reading, model, solving = split_keywords(keywords, *GROUPS)
    if reading.distributed and solving.batch_size is not None:
        raise ValueError("batch_size needs all the rows in one process. Leave it out.")
    gather = job_gather() if reading.distributed else None
    if gather is not None:
        _require_same_settings(Peers(gather), target, reading, model, solving)
    stream &= solving.batch_size is None
    with (
        host_settings(),
        load(data, target, reading, stream=stream, gather=gather) as dataset,
        progress.showing("Fitting"),
        Peers(gather) as peers,
    ):
        result = Fit.of(fit_one(Problem.of(dataset, model, peers), solving), solving.trace)
        if dataset.streamed or reading.distributed:  # the rows, or the peers, end with this block
            result = result.without_rows(in_memory=False)
    warn_unless_converged(result, is_limit=solving.solver == "auto")
    return result


def _require_same_settings(peers: Peers, target: Any, reading: DataOptions, *groups: Any) -> None:
    """Refuse a job whose processes were given different settings: their steps would diverge."""
    own = {"target": target, **{name: getattr(reading, name) for name in ROW_COLUMNS}}
    settings: dict[str, object] = {
        name: x if isinstance(x, str) else x is not None for name, x in own.items()
    }
    settings["trials"] = one_number(reading.trials) or settings["trials"]
    for name in ("class_weight", "intercept", "positive", "reference", "missing"):
        settings[name] = _comparable_text(getattr(reading, name))
    settings |= {name: _comparable_text(x) for group in groups for name, x in vars(group).items()}
    for rank, theirs in enumerate(gathered := peers.share(settings)):
        if differing := [name for name in settings if theirs[name] != gathered[0][name]]:
            raise ValueError(f"Processes 0 and {rank} differ in {differing[0]}. Give all the same.")


def _comparable_text(value: Any) -> str:
    """Return a setting as text that is equal in every process that has the same setting."""
    value = vars(value) if isinstance(value, Likelihood) else getattr(value, "theta", value)
    if isinstance(value, Mapping):
        return str(sorted((str(key), _comparable_text(each)) for key, each in value.items()))
    leaves = jax.tree.leaves(value)
    return str(
        [getattr(x, "__name__", "") if callable(x) else np.ravel(x).tolist() for x in leaves]
    )


def warn_unless_converged(result: Fit, is_limit: bool = True) -> None:
    """Warn with the cause and a remedy. `is_limit` says that a separated fit is at its limit."""
    if result.status == Status.SEPARATED:
        family = result.family
        remedy = (
            f"For finite estimates use {'firth=True, ' * family.takes_firth}a penalty such as "
            "penalty=1e-3, or drop or merge them."
        )
        names = {name.partition("[")[0] for name in result.separated}
        if names and names <= result.params.keys():
            remedy = "No penalty reaches a likelihood's own parameters: fix them, through hyper."
        cause = (
            "The classes are separated, so" if family.is_classical else 'The status is "separated":'
        )
        kept = (
            "Predictions are the limiting ones"
            if is_limit
            else "The fit is the solver's last iterate"
        )
        warn(
            f"{cause} no finite maximum exists. These terms diverge: {listing(result.separated)}. "
            f"{kept}. {remedy}"
        )
    elif result.status != Status.CONVERGED:
        remedy = {
            Status.MAX_STEPS: 'Raise max_steps, or use solver="auto".',
            Status.STALLED: "No step makes further progress. Loosen tol, or rescale the columns.",
            Status.DIVERGED: "The objective rose or is not finite. Lower learning_rate, if you "
            "gave one, and check a likelihood of your own with jl.verify.",
        }[result.status]
        warn(
            f"The fit did not converge: its status is {result.status.value!r} after "
            f"{result.steps} steps. {remedy}"
        )
