"""A classifier and a drift detector in river's idiom: one event at a time."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from river import base

from priorwatch.api import frames
from priorwatch.api.keywords import configure
from priorwatch.api.monitor import Monitor, labels_by_decision
from priorwatch.api.results import Correction
from priorwatch.engine.records import Alert
from priorwatch.engine.reference.fitting import LEAST_ROWS
from priorwatch.errors import InputError

Features = dict[Any, Any]

_BATCH = 128
"""Events that the classifier gathers before the monitor sees them, to share the cost of a call."""


def _check_rows(name: str, rows: int) -> None:
    if rows < LEAST_ROWS:
        raise InputError(f"{name} must be at least {LEAST_ROWS}")


class RiverClassifier(base.Wrapper[base.Classifier], base.Classifier):
    """Corrects a river classifier for prior shift, with or without labels, and decides by cost.

    The first ``n_train`` labelled events train the classifier; give 0 for one that is trained.
    It is then held still, since a reference describes one fixed model. The next ``n_reference``
    are the reference. Until then predictions are the classifier's own; from then on every event
    given to :meth:`learn_one`, labelled or not, steers the correction. Predicting changes nothing.

    Parameters
    ----------
    classifier
        Any river classifier or pipeline with ``predict_proba_one``.
    n_train, n_reference
        Labelled events. The reference should hold a hundred or so of the rarest class.
    cost_fp, cost_fn
        The costs of a false alarm and of a miss.
    settings
        Further keywords of `priorwatch.Monitor`, which is at hand as ``monitor`` once it exists.
    """

    def __init__(
        self,
        classifier: base.Classifier,
        n_train: int = 2000,
        n_reference: int = 2000,
        cost_fp: float | str | None = None,
        cost_fn: float | str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.classifier = classifier
        self.n_train = n_train
        self.n_reference = n_reference
        self.cost_fp = cost_fp
        self.cost_fn = cost_fn
        self.settings = settings
        _check_rows("n_reference", n_reference)
        configure(self._keywords())
        self.monitor: Monitor | None = None
        self._to_train = n_train
        self._classes: list[Any] = []
        self._strangers: dict[Any, float] = {}
        self._labels: dict[object, Any] = {}
        self._positive = 1
        self._held: list[tuple[dict[Any, float], Any, dict[str, Any]]] = []

    def _keywords(self) -> dict[str, Any]:
        costs = {"cost_fp": self.cost_fp, "cost_fn": self.cost_fn}
        return {**costs, "label_delay": 0, **(self.settings or {})}

    @property
    def _wrapped_model(self) -> base.Classifier:
        return self.classifier

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import linear_model, naive_bayes, preprocessing

        # Short enough that river's checks reach the monitor.
        sizes = {"n_train": 20, "n_reference": 50}
        logistic = preprocessing.StandardScaler() | linear_model.LogisticRegression()
        yield {"classifier": logistic, "cost_fn": 3.0, **sizes}
        yield {"classifier": naive_bayes.GaussianNB(), **sizes}

    def learn_one(self, x: Features, y: Any = None, **kwargs: Any) -> None:
        """Take one event, once. ``y`` is None if its label is not known."""
        if y is None and not self.monitor:
            return
        if self._to_train > 0:
            self.classifier.learn_one(x, y, **kwargs)
            self._to_train -= 1
            return
        fields = {name: x.get(name) for name in self.monitor.fields} if self.monitor else {}
        self._held.append((self.classifier.predict_proba_one(x), y, fields))
        if not self.monitor:
            if len(self._held) >= self.n_reference:
                self._take_reference()
            return
        if y is not None and y not in self._classes:
            self._strangers[y] = 0.0
        if len(self._held) >= _BATCH:
            (scores, labels), held, self._held = self._columns(), self._held, []
            columns = {name: [row[2][name] for row in held] for name in fields}
            self.monitor.update(scores, label=labels, **columns)

    def _columns(self) -> tuple[Any, list[Any]]:
        scores = np.array([[row[0].get(c, 0.0) for c in self._classes] for row in self._held])
        return scores, [row[1] for row in self._held]

    def _take_reference(self) -> None:
        self._classes = list(dict.fromkeys(c for proba, y, _ in self._held for c in (*proba, y)))
        (scores, labels), self._held = self._columns(), []
        try:
            if len(self._classes) < 2:
                raise InputError("only one class has been seen")
            self.monitor = Monitor(scores, labels, classes=self._classes, **self._keywords())
        except InputError as error:
            self._to_train = self.n_train
            warnings.warn(f"no reference yet, so the warm-up starts again: {error}", stacklevel=3)
            return
        self._labels = labels_by_decision(self.monitor, self._classes)
        positive = next(iter(self.monitor.baselines.values())).classes.names[-1]
        self._positive = frames.spelt(self._classes).index(positive)

    def _correct(self, monitor: Monitor, x: Features, kwargs: Any, decide: bool) -> Correction:
        proba = self.classifier.predict_proba_one(x, **kwargs)
        scores = [proba.get(label, 0.0) for label in self._classes]
        fields: dict[str, Any] = {name: x.get(name) if decide else 1.0 for name in monitor.fields}
        return monitor.correct(scores[self._positive] if len(scores) == 2 else scores, **fields)

    def predict_proba_one(self, x: Features, **kwargs: Any) -> dict[Any, float]:
        """Corrected probabilities. A class first seen after the reference has 0."""
        if not self.monitor:
            return self.classifier.predict_proba_one(x, **kwargs)
        corrected = self._correct(self.monitor, x, kwargs, decide=False).corrected
        if len(self._classes) == 2:
            shares = [1 - corrected, corrected] if self._positive else [corrected, 1 - corrected]
        else:
            shares = corrected.tolist()
        return dict(zip(self._classes, shares, strict=True)) | self._strangers

    def predict_one(self, x: Features, **kwargs: Any) -> Any:
        """The class, or the action, of least expected cost. Fields that costs need are in ``x``."""
        if not self.monitor:
            return self.classifier.predict_one(x, **kwargs)
        decision = self._correct(self.monitor, x, kwargs, decide=True).decision
        return self._labels.get(decision, decision)


class RiverDetector(base.DriftDetector, base.Estimator):
    """Detects a shift from a two-class model's scores alone.

    ``drift_detected`` is true for the one update at which a `prior_shift` or `other_drift`
    incident opens. Unlike river's own detectors it does not then reset: scores are always compared
    with the reference, and one long shift is reported once.

    Parameters
    ----------
    reference, label
        As for `priorwatch.Monitor`, which is at hand as ``monitor`` once it exists.
    warm_up
        With no reference and no training prior, so many scores are taken as the reference, and
        trusted to be calibrated. Labels make the detector more sensitive.
    clock
        How many scores are gathered between tests. More is faster, and reports later.
    settings
        Further keywords of `priorwatch.Monitor`.
    """

    def __init__(
        self,
        reference: Any = None,
        label: Any = None,
        warm_up: int = 2000,
        clock: int = 256,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.reference = reference
        self.label = label
        self.warm_up = warm_up
        self.clock = clock
        self.settings = settings
        _check_rows("warm_up", warm_up)
        config, _ = configure(settings or {})
        described = config.reference or config.training_prior or config.models
        self.monitor: Monitor | None = None
        if reference is not None or label is not None or described:
            self.monitor = Monitor(reference, label, **settings or {})
        elif config.input.scale != "probability":
            raise InputError("scores that are not probabilities need a reference")
        self.alerts: Sequence[Alert] = ()
        """What the last update raised, of every kind, resolutions included."""
        self._held: list[Any] = []

    def update(self, x: float) -> None:
        """Take the positive class's score. After any warm-up, a bad one is counted and left out."""
        self._drift_detected, self.alerts = False, ()
        if self.monitor:
            self._held.append(frames.number(x))
            if len(self._held) >= self.clock:
                held, self._held = self._held, []
                self.alerts = self.monitor.update(held).alerts
                self._drift_detected = any(
                    alert.kind in ("prior_shift", "other_drift") and not alert.update
                    for alert in self.alerts
                )
        elif 0 <= frames.number(x) <= 1:
            self._held.append(float(x))
            if len(self._held) >= self.warm_up:
                held, self._held = self._held, []
                prior = (sum(held) + 0.5) / (len(held) + 1)
                self.monitor = Monitor(held, training_prior=prior, **self.settings or {})
        else:
            raise InputError(f"expected a probability during the warm-up, not {x!r}")
