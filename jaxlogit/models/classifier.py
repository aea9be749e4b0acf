"""`fit` as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jaxlogit.data.arrays import NamedMatrix
from jaxlogit.data.design import Design
from jaxlogit.docstrings import documented
from jaxlogit.errors import DataError
from jaxlogit.models.fit import fit

_WEAK_PENALTY = 1e-6
_KEPT_BY_RIDGE = ("weights", "class_weight", "intercept", "likelihood", "prior")


@documented
@dataclass(eq=False, repr=False)
class LogitClassifier(ClassifierMixin, BaseEstimator):
    """Logistic regression for scikit-learn's pipelines and searches.

    The parameters are keywords of `jaxlogit.fit`, so by default there is no penalty.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
        The labels. A class of no weight keeps its place, with a probability of 0.
    coef_, intercept_, n_iter_ : ndarray
        The estimates and the number of steps, shaped as in scikit-learn.
    fit_ : Fit
        The fitted model itself, for summaries and other inference.

    Examples
    --------
    >>> jl.LogitClassifier(penalty=0.01).fit(X, y).score(X, y)
    0.7775
    """

    penalty: float = 0.0
    _: KW_ONLY
    l1_ratio: float = 0.0
    penalty_factor: Any = None
    standardize: bool = True
    intercept: bool = True
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None
    firth: bool = False
    likelihood: Any = None
    prior: Any = None
    solver: Any = "auto"
    learning_rate: float | None = None
    tol: float | None = None
    max_steps: int | None = None
    batch_size: int | None = None
    seed: int = 0

    _ridge = None  # a second fit, where the first leaves some labels open

    @documented
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "LogitClassifier":
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (n, d)
            The training rows.
        y : array of shape (n,)
            Their labels.
        sample_weight : array of shape (n,)
            Sampling weights: the `weights` of `jaxlogit.fit`.

        Returns
        -------
        LogitClassifier
            This estimator.
        """
        X = self._checked(X, reset=True)
        y = None if y is None else column_or_1d(y, warn=True)
        if y is not None and y.dtype.kind == "f" and (abs(y - np.nan_to_num(y).round()) > 0).any():
            raise DataError(
                "Unknown label type: continuous. A classifier needs class labels, and y has "
                "fractions. For soft labels or shares of trials, use jl.fit."
            )
        if hasattr(self, "feature_names_in_") and isinstance(X, np.ndarray):
            X = NamedMatrix(X, self.feature_names_in_)
        keywords = self.get_params(deep=False) | {"weights": sample_weight}
        self.fit_, self._ridge = fit(X, y, **keywords), None
        if self.fit_._span or self.fit_._limit:
            kept = {name: keywords[name] for name in _KEPT_BY_RIDGE}
            self._ridge = fit(X, y, penalty=self.penalty or _WEAK_PENALTY, **kept)
        is_weighted = sample_weight is not None or self.class_weight is not None
        self.classes_ = np.unique(y) if is_weighted else self.fit_.classes
        self.coef_ = self._for_all_classes(self.fit_.theta[:, 1:].T.copy(), 0.0).T
        self.intercept_ = self._for_all_classes(self.fit_.theta[:, 0].copy(), -np.inf)
        self.n_iter_ = np.array([self.fit_.steps])
        return self

    @documented
    def predict(self, X: Any) -> np.ndarray:
        """Predict the likeliest class of each row.

        scikit-learn needs a label even where the data leave it open, through collinearity or
        separation. It is then that of a very weak ridge penalty, which depends on neither the
        order nor the units of the columns.

        Returns
        -------
        ndarray of shape (n,)
        """
        X = self._checked(X)
        if self._ridge is None:
            return self.fit_.predict(X)
        is_open = np.isnan(self.fit_.design_scores(Design(X))[:, 0])
        self.fit_.warn_of_inestimable(int(is_open.sum()), "get the label of a weak ridge penalty")
        labels = self._ridge.predict(X)
        if not is_open.all():
            labels[~is_open] = self.fit_.predict(X[~is_open])
        return labels

    @documented
    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class, in the order of `classes_`.

        Returns
        -------
        ndarray of shape (n, K)
        """
        X = self._checked(X)
        return self._for_all_classes(self.fit_.predict_proba(X), 0.0)

    @documented
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithm of `predict_proba`.

        Returns
        -------
        ndarray of shape (n, K)
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @documented
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the scores, which for a logistic model of two classes are log odds.

        Returns
        -------
        ndarray of shape (n,) for two classes, or else (n, K)
        """
        X = self._checked(X)
        scores = self.fit_.design_scores(Design(X))
        self.fit_.warn_of_inestimable(int(np.isnan(scores[:, 0]).sum()), "get NaN")
        scores = self._for_all_classes(scores, -np.inf)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _for_all_classes(self, values: np.ndarray, absent: float) -> np.ndarray:
        """Widen the last axis from the classes that were fitted to all of `classes_`."""
        fitted = self.fit_.encoding.classes
        if len(fitted) == len(self.classes_) or values.shape[-1] == 1 < len(fitted) - 1:
            return values  # all are there, or as in an ordered model, all share one score
        if values.shape[-1] == 1:  # a binary model's score is against its first class
            values = np.concatenate([np.zeros_like(values), values], axis=-1)
        wide = np.full((*values.shape[:-1], len(self.classes_)), absent)
        wide[..., np.searchsorted(self.classes_, fitted)] = values
        return wide

    def _checked(self, X: Any, reset: bool = False) -> Any:
        """Neither copied nor scanned: a NaN shows in the scores, and is traced from there."""
        if not reset:
            check_is_fitted(self, "fit_")
        return validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self.firth
        tags.input_tags.sparse = True
        return tags
