"""A fitted scikit-learn classifier whose probabilities follow the class shares."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
    from sklearn.utils import get_tags
    from sklearn.utils.validation import check_is_fitted, column_or_1d
except ModuleNotFoundError as error:
    raise ImportError(
        "SklearnClassifier needs scikit-learn: pip install 'priorwatch[sklearn]'"
    ) from error

from priorwatch.api.monitor import Monitor, labels_by_decision
from priorwatch.api.results import Result
from priorwatch.arrays import Floats
from priorwatch.errors import InputError


class SklearnClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """Calibrates a fitted classifier, corrects it for prior shift, and decides by cost.

    :meth:`fit` takes labelled rows that ``estimator`` was not trained on, and never refits it.
    :meth:`update` learns from unlabelled traffic; predicting changes nothing. ``settings`` are
    further keywords of :class:`priorwatch.Monitor`, which is at hand as ``monitor_``.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        cost_fp: float | str | None = None,
        cost_fn: float | str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.estimator = estimator
        self.cost_fp = cost_fp
        self.cost_fn = cost_fn
        self.settings = settings

    def __sklearn_clone__(self) -> Self:
        """A clone shares the fitted estimator, which it never changes."""
        return type(self)(**self.get_params(deep=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        """Take held-out rows as the reference, and forget any traffic seen so far."""
        if not hasattr(self.estimator, "predict_proba"):
            raise InputError(
                "the estimator has no predict_proba; wrap it in CalibratedClassifierCV"
            )
        check_is_fitted(self.estimator)
        classes = np.asarray(self.estimator.classes_)
        settings = {"cost_fp": self.cost_fp, "cost_fn": self.cost_fn, **(self.settings or {})}
        scores = self.estimator.predict_proba(X)
        self.monitor_ = Monitor(scores, column_or_1d(y), classes=classes, **settings)
        self.classes_ = classes
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator, name):
                setattr(self, name, getattr(self.estimator, name))
        return self

    def update(self, X: Any, **columns: Any) -> Result:
        """Score live rows, in order, and learn from them: see :meth:`Monitor.update`."""
        scores = self._scores(X)
        return self._in_own_labels(self.monitor_.update(scores, **columns))

    def estimate(self, X: Any, **columns: Any) -> Result:
        """Find one prior for all these rows, and correct them by it."""
        scores = self._scores(X)
        return self._in_own_labels(self.monitor_.estimate(scores, **columns))

    def predict_proba(self, X: Any) -> Floats:
        """Corrected probabilities under the policy in force, in the order of ``classes_``."""
        check_is_fitted(self)
        needed = dict.fromkeys(self.monitor_.fields, 1.0)  # They bear on decisions only.
        return self._corrected(self.estimator.predict_proba(X), needed).corrected

    def predict(self, X: Any, **fields: Any) -> NDArray[Any]:
        """The class, or the action, of least expected cost. ``fields`` are those the costs need."""
        return self._in_own_labels(self._corrected(self._scores(X), fields)).decision

    def _in_own_labels(self, result: Result) -> Result:
        """The monitor would give the class ``"7"`` as a number."""
        if not (labels := labels_by_decision(self.monitor_, self.classes_)):
            return result
        own = list(map(labels.get, result.decision.tolist()))
        kind = object if result.rejects else self.classes_.dtype
        return replace(result, decision=np.array(own, kind))

    def _scores(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.estimator.predict_proba(X)

    def _corrected(self, scores: Any, fields: Mapping[str, Any]) -> Result:
        result = self.monitor_.correct_many(scores, **fields)
        for row, reason in result.rejects.items():
            raise InputError(f"row {row}: {reason}")
        return result
