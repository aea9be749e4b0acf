"""`fit` as a scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jaxlogit.data.arrays import NamedMatrix
from jaxlogit.data.design import Design
from jaxlogit.errors import DataError
from jaxlogit.models.fit import fit

_WEAK_PENALTY = 1e-6
_KEPT_BY_RIDGE = ("weights", "class_weight", "intercept", "likelihood", "prior")


@dataclass(eq=False, repr=False)
class LogitClassifier(ClassifierMixin, BaseEstimator):
    """Logistic regression for scikit-learn's pipelines and searches.

    The parameters are the keywords of `jaxlogit.fit`, so the default has no penalty, and
    `sample_weight` is its `weights`. After fitting there are `classes_`, `coef_`, `intercept_` and
    `n_iter_`, shaped as in scikit-learn, and `fit_`, the `Fit` itself. A class of no weight keeps
    its place in `classes_`, with an intercept of -inf and so a probability of 0.

    >>> GridSearchCV(jl.LogitClassifier(), {"penalty": [1e-3, 1e-2]}).fit(X, y)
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "LogitClassifier":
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

    def predict(self, X: Any) -> np.ndarray:
        """The labels. Where the data leave one open, it is that of a very weak ridge penalty.

        scikit-learn needs a label for every row, and this one depends on neither the order nor the
        units of the columns. Under separation it is near that of the widest margin.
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

    def predict_proba(self, X: Any) -> np.ndarray:
        X = self._checked(X)
        return self._for_all_classes(self.fit_.predict_proba(X), 0.0)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores: (n,) for two classes, or (n, K)."""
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
