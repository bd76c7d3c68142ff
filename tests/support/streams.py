"""Simulated streams, and running the engine over them."""

from types import SimpleNamespace

import numpy as np

from priorwatch.costs import CostMatrix
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.pipeline import Engine
from priorwatch.engine.records import Update
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Coded, Events
from priorwatch.settings.monitor import LabelSettings, LimitSettings, MonitorSettings
from priorwatch.simulate import simulate

SECOND = 1_000_000
HOUR = 3600 * SECOND
START = 1_700_000_000 * SECOND


def events(scores, labels=None, **more):
    """Events from `(n,)` or `(n, K)` scores and class indices; -1 is no label."""
    scores = np.asarray(scores, float)
    names = [str(k) for k in range(2 if scores.ndim == 1 else scores.shape[1])]
    label = None if labels is None else Coded(np.asarray(labels, np.int64), names)
    if scores.ndim == 1:
        return Events(score=scores, label=label, **more)
    return Events(class_scores=scores, class_names=names, label=label, **more)


def piece(whole, start, stop):
    """Rows `start` to `stop` of some events."""
    return whole.take(start, stop)


def steps(*stretches):
    """A prior for each row, from `(prior, rows)` pairs."""
    return np.concatenate([np.repeat([prior], rows, axis=0) for prior, rows in stretches])


def simulated(prior, priors, separation=2.5, reference_rows=20_000, seed=0):
    """A baseline fitted at `prior`, and a stream's scores and labels under `priors`."""
    model = {"reference_prior": prior, "separation": separation, "rng": np.random.default_rng(seed)}
    reference = simulate(steps((prior, reference_rows)), **model)
    return fit_baselines(events(*reference))["default"], *simulate(priors, **model)


def catalog(baseline, costs=None, *, limits=None, labels=None, **monitor):
    """A catalog of one model; `limits` and `labels` are dicts of settings."""
    costs = costs or CostMatrix.zero_one(baseline.classes.names)
    model = Model("default", baseline, costs, LimitSettings(**limits or {}))
    return Catalog([model], MonitorSettings(**monitor), LabelSettings(**labels or {}))


def run(engine, stream, batch=131_072, finish=True):
    """Feed a stream to an engine, or to a new one for a catalog, and gather all that it says."""
    engine = engine if isinstance(engine, Engine) else Engine(engine)
    starts = range(0, len(stream), batch)
    outputs = [engine.feed(piece(stream, start, start + batch)) for start in starts]
    update = Update.join([out.update for out in outputs] + ([engine.finish()] if finish else []))
    pairs = list(zip(starts, outputs, strict=True))
    parts = [part for out in outputs for part in out.parts]
    rows = np.concatenate([np.arange(0)] + [s + p.rows for s, out in pairs for p in out.parts])
    order = slice(None) if (np.diff(rows) > 0).all() else np.argsort(rows)
    columns = ("calibrated", "corrected", "decision", "policy") if parts else ()
    blocks = [timeline.columns for timeline in update.timelines]
    return SimpleNamespace(
        **{name: np.concatenate([getattr(p, name) for p in parts])[order] for name in columns},
        audit=np.concatenate(marks)[order] if (marks := _audits(parts)) else None,
        rows=rows[order],
        rejects={s + row: why for s, out in pairs for row, why in out.rejects.items()},
        uncorrected=sorted(s + n for s, o in pairs for p in o.uncorrected for n in p.rows.tolist()),
        policies=update.policies,
        alerts=update.alerts,
        timeline={name: np.concatenate([b[name] for b in blocks]) for name in (blocks or [()])[0]},
        status=engine.learner.status(),
        engine=engine,
    )


def _audits(parts):
    return [part.audit for part in parts if part.audit is not None]


def opened(result, kind=None):
    """The first record of each incident."""
    return [a for a in result.alerts if a.update == 0 and kind in (None, a.kind)]
