"""`FittedModel`: what a `Fit` holds, its predictions, and its access to the training rows."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxlogit.core.layout import Layout, split_intercept
from jaxlogit.data.checks import refuse_non_finite
from jaxlogit.data.design import Design
from jaxlogit.data.encoding import Encoding
from jaxlogit.docstrings import documented
from jaxlogit.engine import progress
from jaxlogit.engine.estimate import Estimate, Status
from jaxlogit.engine.family import Family
from jaxlogit.engine.host import host_settings
from jaxlogit.engine.predict import probabilities, row_values, scores_of
from jaxlogit.engine.shares import NewGroups
from jaxlogit.errors import DataError, warn
from jaxlogit.inference import rows
from jaxlogit.inference.covariance import MOST_KEPT, Errors
from jaxlogit.inference.estimability import Span
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.information import changed, confirmed
from jaxlogit.inference.layout import listed, listing, term_names
from jaxlogit.inference.limits import DataLimit
from jaxlogit.inference.statistics import log_likelihood
from jaxlogit.inference.summary import LEVEL, Summary, bare_summary, summarise
from jaxlogit.options import ModelOptions, check_number
from jaxlogit.solvers.loop import Trace


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """The base of `Fit`. The modules that give `Fit` its other methods work on this."""

    encoding: Encoding
    model: ModelOptions
    family: Family
    theta: np.ndarray  # (K, 1 + d), the intercept first; K is 1 unless each class has a score
    _params: np.ndarray  # (Q,): the likelihood's own
    loglik: float
    objective: float  # the mean loss plus any penalty and prior; Firth's term is left out
    n_rows: int
    n_dropped: int
    steps: int
    status: Status
    aliased: tuple[str, ...]
    separated: tuple[str, ...]
    trace: Trace | None = None
    default_threshold: float = 0.5  # of `predict` and `evaluate`
    _span: Span | None = None  # of the training rows, if any column is aliased
    _limit: DataLimit | None = None  # if the classes are separated
    _estimate: Estimate | None = None  # refers to the training rows
    _fingerprint: bytes = b""  # of the training rows, to notice if they are changed
    _summary: Summary | None = None  # the default one, once it is known
    _errors: Errors | None = None  # the default covariance, of up to MOST_KEPT coefficients

    def __post_init__(self) -> None:
        self.theta.flags.writeable = self._params.flags.writeable = False

    @classmethod
    def of(cls, estimate: Estimate, keep_trace: bool = False) -> Self:
        """Return the model of a finished fit."""
        problem, run = estimate.problem, estimate.run
        dataset, theta, span = problem.dataset, estimate.theta, Span.of(estimate)
        return cls(
            encoding=dataset.encoding,
            model=problem.options,
            family=problem.family,
            theta=problem.layout.coefficients(theta),
            _params=problem.layout.params(theta),
            loglik=log_likelihood(estimate),
            objective=estimate.value,
            n_rows=estimate.source.n_rows,
            n_dropped=dataset.n_dropped,
            steps=int(run.steps),
            status=estimate.status,
            aliased=term_names(estimate, estimate.aliased),
            separated=term_names(estimate, estimate.diverging),
            trace=run.trace if keep_trace else None,
            _span=span and span.to_data(estimate.source.frame),
            _limit=DataLimit.of(estimate),
            _estimate=estimate,
            _fingerprint=rows.fingerprint(dataset),
        )

    @property
    def coef(self) -> np.ndarray:
        """The coefficients of `terms`: of shape (d,), or (K, d) if each class has a score."""
        return split_intercept(self.theta)[0]

    @property
    def intercept(self) -> Any:
        """The intercept, or one for each class that has a score. It is 0 if none was fitted."""
        return float(self.theta[0, 0]) if len(self.theta) == 1 else self.theta[:, 0]

    @property
    def params(self) -> dict[str, Any]:
        """The estimates of the likelihood's own parameters, each a float or a vector."""
        return {name: x[()] for name, x in self.family.model.named_params(self._params).items()}

    @property
    def estimates(self) -> dict[Hashable, float]:
        """The summary's estimates in its order, by term or by (class, term)."""
        return self._named().by_key()

    @property
    def terms(self) -> tuple[str, ...]:
        """The name of each coefficient, but for the intercept."""
        return self.encoding.terms

    @property
    def classes(self) -> np.ndarray:
        """The labels of the classes, in the order of the columns of `predict_proba`."""
        return self.encoding.classes.copy()

    @property
    def positive(self) -> Any:
        """The class whose probability a binary model describes."""
        return self.encoding.positive

    @property
    def reference(self) -> Any:
        """The class against which the others' log odds are taken."""
        return self.encoding.reference

    def predict_proba(self, data: Any, *, offset: Any = None, groups: Any = None) -> np.ndarray:
        """Predict the probability of each class.

        In a model of groups, that of the positive class is the row's share of its group.

        Parameters
        ----------
        data : array, sparse matrix, table or path
            New rows. A table's columns are matched by name.
        offset, groups : array or column name
            Those of the new rows, if the fit had them. By default, the columns that the fit used.

        Returns
        -------
        ndarray of shape (n, K)
            A column for each of `classes`. A row whose probabilities the training data do not
            determine is NaN, with a warning.

        Examples
        --------
        >>> fit.predict_proba(held_out[:1]).round(2)
        array([[0.73, 0.27]])
        """
        design = self._design(data, offset, groups)
        return self._with_warning(self.design_proba(design), design)

    def predict(
        self, data: Any, threshold: float | None = None, *, offset: Any = None, groups: Any = None
    ) -> np.ndarray:
        """Predict the label of each row: of three or more classes, the likeliest.

        Parameters
        ----------
        data : array, sparse matrix, table or path
            New rows. A table's columns are matched by name.
        threshold : float
            Of two classes, the positive one is predicted where its probability exceeds this. By
            default it is `default_threshold`.
        offset, groups : array or column name
            Those of the new rows, if the fit had them. By default, the columns that the fit used.

        Returns
        -------
        ndarray of shape (n,)
            The labels, with None where `predict_proba` gives NaN.

        Examples
        --------
        >>> fit.predict(held_out[:4])
        array([0, 0, 0, 0])
        """
        design = self._design(data, offset, groups)
        threshold = self.default_threshold if threshold is None else threshold
        if (
            self.family.properties.has_probabilities
            or threshold != 0.5
            or design.groups is not None
        ):
            proba = self.design_proba(design)
        else:  # a loss such as the hinge still ranks the labels
            values = self._by_class(row_values, design)
            proba = np.exp(values - values.max(axis=1, keepdims=True))
            proba /= proba.sum(axis=1, keepdims=True)
        return self.decide(self._with_warning(proba, design), threshold)

    def design_proba(self, design: Design) -> np.ndarray:
        """`predict_proba` for rows already encoded. It gives NaN without a warning."""
        if design.groups is None:
            return self._by_class(probabilities, design)
        groups = NewGroups(design)
        with host_settings():
            if self.family.properties.is_conditional:  # only differences within a group are known
                scores = self._plain_scores(design)[:, 0]
                design = groups.from_leaders(design, scores)
            proba = groups.probabilities(
                self.family, self.design_scores(design)[:, 0], self._params
            )
        return proba[:, ::-1] if self.positive == self.encoding.classes[0] else proba

    def design_scores(self, design: Design) -> np.ndarray:
        """The scores (n, K) of rows already encoded; NaN where the data do not determine them."""
        with host_settings():
            scores = self._plain_scores(design)
            if self._limit is not None:
                scores = self._limit.scores(design.X, scores)
        if self._span is not None:
            scores[self._span.excludes(design.X)] = np.nan
        return scores

    def warn_of_inestimable(self, count: int, outcome: str) -> None:
        """Warn that the training data do not determine the prediction for `count` rows, if any."""
        if not count:
            return
        causes = {
            f"No training row tells {listing(self.aliased)} from the other terms.": self._span,
            "The classes are separated, and these rows could lie on either side.": self._limit,
        }
        warn(
            f"The training data do not determine the prediction for {count:,} of these rows, which "
            f"{outcome}. {' '.join(text for text, found in causes.items() if found)} "
            "Drop or merge terms, or use a penalty."
        )

    def _design(self, data: Any, offset: Any, groups: Any) -> Design:
        if self.family.model.is_grouped:
            return self.encoding.in_groups(data, groups, offset=offset)
        if groups is not None:
            raise ValueError("The model was fitted without groups. Leave out groups.")
        return self.encoding.design(data, offset=offset)

    def _plain_scores(self, design: Design) -> np.ndarray:
        scores = scores_of(design.X, self.theta, design.offset)
        if not np.isfinite(scores).all():
            refuse_non_finite(design.X, self.terms)
        return scores

    def _with_warning(self, proba: np.ndarray, design: Design) -> np.ndarray:
        if self._span or self._limit:
            blank = np.isnan(proba[:, 0]) & (True if design.complete is None else design.complete)
            self.warn_of_inestimable(int(blank.sum()), "get NaN, or the label None")
        return proba

    def _by_class(
        self, function: Callable[[Family, np.ndarray, np.ndarray], np.ndarray], design: Design
    ) -> np.ndarray:
        """Apply a function of the scores. Return a column for each class, NaN where unknown."""
        scores = self.design_scores(design)
        scores[blank := np.isnan(scores[:, 0])] = 0
        with host_settings():
            values = function(self.family, scores, self._params)
        values[blank if design.complete is None else blank | ~design.complete] = np.nan
        return values[:, ::-1] if self.positive == self.encoding.classes[0] else values

    def decide(self, proba: np.ndarray, threshold: float | None = None) -> np.ndarray:
        """Turn probabilities into labels, as `predict` does.

        Parameters
        ----------
        proba : ndarray of shape (n, K)
            What `predict_proba` returned.
        threshold : float
            As in `predict`.

        Returns
        -------
        ndarray of shape (n,)
            The labels. A row of NaN gets None.

        Examples
        --------
        >>> fit.decide(np.array([[0.7, 0.3]]), threshold=0.2)
        array([1])
        """
        threshold = self._checked_threshold(threshold)
        if len(self.encoding.classes) == 2:
            positive = int(self.encoding.classes[1] == self.positive)
            chosen = np.where(proba[:, positive] > threshold, positive, 1 - positive)
        else:
            chosen = proba.argmax(axis=1)
        labels, unknown = self.encoding.classes[chosen], np.isnan(proba[:, 0])
        return np.where(unknown, np.array(None), labels) if unknown.any() else labels

    def _checked_threshold(self, threshold: float | None) -> float:
        """Return a threshold that suits the model, or for None its default."""
        if threshold is None:
            return self.default_threshold
        check_number("threshold", threshold, most=1)
        if threshold != 0.5:
            self._require_two_classes()
        return float(threshold)

    def _require_two_classes(self) -> None:
        if len(self.classes) != 2:
            raise ValueError(
                f"A threshold is for two classes, and this model has {len(self.classes)}. "
                "Leave it out, or fit one class against the rest."
            )

    @documented
    def summary(
        self,
        cov: str | None = None,
        method: str | None = None,
        level: float = LEVEL,
        *,
        cluster: Any = None,
    ) -> Summary:
        """Return the estimates with their errors, tests and intervals, and the fit statistics.

        Robust errors are sandwich estimates [1]_.

        Parameters
        ----------
        method : {"wald", "profile"}
            Wald tests and intervals, or likelihood-ratio tests and profile intervals [2]_. The
            default is "wald", but "profile" after `firth`.

        Returns
        -------
        Summary

        References
        ----------
        .. [1] MacKinnon and White (1985), Some heteroskedasticity-consistent covariance matrix
           estimators with improved finite sample properties.
        .. [2] Venzon and Moolgavkar (1988), A method for computing profile-likelihood-based
           confidence intervals.

        Examples
        --------
        >>> fit.summary(cluster="site").table[["term", "estimate", "std_error"]].round(2)
                term  estimate  std_error
        0  Intercept      0.18       0.17
        1       dose      2.03       0.37
        2        age     -0.78       0.24
        """
        kept, is_default = self._summary, cov is None and cluster is None
        if kept is not None and is_default and method in (None, kept.method):
            if level == kept.level:
                return kept
            if kept.method == "wald":
                return kept.at_level(level)
        with self._rows("That summary") as estimate:
            summary = summarise(
                estimate, self._errors_of(estimate, cov, cluster), cov, method, level, cluster
            )
        if is_default and method is None and level == LEVEL:
            object.__setattr__(self, "_summary", summary)
        return summary

    def without_rows(self, in_memory: bool = True) -> Self:
        """This model with its default summary, and no reference to the training rows."""
        summary = self._summary
        if summary is None and self._estimate is not None:
            try:
                with self._rows("summary") as estimate:
                    summary = summarise(estimate, self._errors_of(estimate), in_memory=in_memory)
            except DataError as error:
                bare, note = bare_summary(self._estimate), f"Only the estimates were kept. {error}"
                warn(note)
                stats = {**bare.stats, "loglik": self.loglik, "n_rows": self.n_rows}
                summary = replace(bare, notes=(note, *bare.notes), stats=stats)
        return replace(self, _estimate=None, _fingerprint=b"", _summary=summary)

    def _named(self) -> Estimates:
        """Return the estimates with their names, for tests and the delta method."""
        summary = self._summary or bare_summary(self._training("estimates"))
        (K, width), properties = self.theta.shape, self.family.properties
        layout = Layout(K, width, len(self._params), properties.has_cuts)
        theta, is_invariant = layout.join(self.theta, self._params), properties.is_shift_invariant
        return Estimates(summary, self.encoding, layout, theta, self._span, is_invariant)

    def _errors_for(self, cov: str | None = None, cluster: object = None) -> Errors:
        """Return the errors, without reading the rows if they were kept."""
        if cov is None and cluster is None and (self._errors or self._estimate is None):
            return self._errors or Errors.withheld(
                f"this model kept no covariance, as it has over {MOST_KEPT} coefficients or was "
                "saved by version 0.1.0. Fit it again with the rows in memory"
            )
        with self._rows("That covariance") as estimate:
            return self._errors_of(estimate, cov, cluster)

    def _errors_of(
        self, estimate: Estimate, cov: str | None = None, cluster: object = None
    ) -> Errors:
        """Return the errors, and confirm that the rows are still those of the fit."""
        if cov is not None or cluster is not None:
            return Errors.of(estimate, cov, cluster)
        if self._errors is not None:
            confirmed(estimate)
            return self._errors
        errors = Errors.of(estimate, None, None)
        if errors.covariance is None or listed(estimate).sum() <= MOST_KEPT:
            object.__setattr__(self, "_errors", errors)
        return errors

    @contextmanager
    def _rows(self, purpose: str) -> Iterator[Estimate]:
        """Give the fit with its training rows, in float64. `purpose` names the caller in errors."""
        estimate = self._training(purpose)
        with host_settings(), progress.showing("Computing"):
            yield rows.reread(estimate)

    def _training(self, purpose: str) -> Estimate:
        """Return the fit with its training rows, or refuse if they are gone or were changed."""
        if self._estimate is None:
            raise ValueError(
                f"{purpose} needs the training rows. A model that was loaded, pickled, streamed "
                "or distributed keeps only its default errors: fit again with the rows in memory."
            )
        if rows.fingerprint(self._estimate.problem.dataset) != self._fingerprint:
            raise changed()
        return self._estimate
