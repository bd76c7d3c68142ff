"""Making baselines from a reference."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from priorwatch.arrays import Floats, Ints
from priorwatch.engine.reference.baseline import FAINT, Baseline
from priorwatch.engine.reference.partial_labels import representative
from priorwatch.engine.reference.profiling import assumed_profile, profile, segment_tilts
from priorwatch.engine.reference.quality import describe, refuse_backwards, thin_classes
from priorwatch.engine.rows.classes import Classes
from priorwatch.engine.rows.events import NO_TIME, Coded, Events, Scale
from priorwatch.engine.rows.keys import DEFAULT_MODEL, rows_by_model
from priorwatch.engine.rows.margins import AS_GIVEN, Standard, fit_standard, margins_of
from priorwatch.engine.rows.probabilities import probabilities
from priorwatch.errors import InputError
from priorwatch.stats.calibration import Calibration, Link
from priorwatch.stats.calibration_fit import fit_calibration
from priorwatch.stats.cells import Cells
from priorwatch.stats.em import estimate_prior
from priorwatch.stats.intervals import EVEN, GRID, r2_table
from priorwatch.stats.sample import Sample, subsample

TOLERANCE = 0.02
UNLABELLED_TOLERANCE = 0.25
LEAST_ROWS = 20
MOST_SEGMENTS = 10_000

TrainingPrior = float | Mapping[str, float]


def fit_baselines(
    events: Events,
    *,
    scale: Scale = "probability",
    positive: str | None = None,
    training_prior: TrainingPrior | None = None,
    whole: bool = False,
) -> dict[str, Baseline]:
    """Fit one baseline for each model in a reference.

    A model that cannot be fitted is left out and named in the others' warnings; if none can be,
    the first cause is raised. ``training_prior`` is used for a model that has no labels. With
    ``whole``, the rows are known not to be only those that were flagged.
    """
    baselines, failures = {}, []
    groups = rows_by_model(events) or {DEFAULT_MODEL: np.arange(0)}
    for key, rows in groups.items():
        try:
            baselines[key] = _fit(events, rows, scale, positive, training_prior, whole)
        except InputError as error:
            failures.append(str(error) if key == DEFAULT_MODEL else f"model {key!r}: {error}")
    if not baselines:
        raise InputError(failures[0])
    warnings = next(iter(baselines.values())).warnings
    warnings += [f"left out {cause}" for cause in failures]
    if events.untimed:
        warnings.append(f"rows are used without the times that cannot be read: {events.untimed}")
    return baselines


def _fit(
    events: Events,
    rows: Ints,
    scale: Scale,
    positive: str | None,
    stated: TrainingPrior | None,
    whole: bool,
) -> Baseline:
    warnings: list[str] = []
    classes = infer_classes(events, rows, positive, stated, warnings)
    offered = len(rows)
    faults = {row: events.faults[row] for row in rows[np.isin(rows, list(events.faults))]}
    rows = _without(rows, faults)
    raw, refused = probabilities(events, rows, classes, scale)
    rows = _without(rows, refused)
    if faults := faults | refused:
        found = f"{len(faults):,} of {offered:,} reference rows cannot be used"
        found += f" (row {min(faults) + 1:,}: {faults[min(faults)]})"
        if len(faults) > offered / 5:
            raise InputError(found)
        warnings.append(found)

    labels = _labels(events, rows, classes, stated, warnings)
    tolerance = UNLABELLED_TOLERANCE
    if labels is not None:
        audit = np.zeros(len(rows)) if events.audit is None else events.audit[rows]
        kept, labels, error = representative(raw, labels, audit, whole, warnings)
        tolerance = max(TOLERANCE, 2 * error)
        if len(kept) != len(rows):
            rows, raw = rows[kept], np.asfortranarray(raw[kept])
    if len(rows) < LEAST_ROWS and (labels is not None or offered):
        raise InputError(f"a reference needs at least {LEAST_ROWS} usable rows, not {len(rows)}")
    segment_names, segments = _segments(events.segment, rows)
    tilt = np.ones((len(segment_names) + 1, len(classes)))
    trained = None if labels is not None else _stated_prior(stated, classes)
    standard, standardised = AS_GIVEN, raw
    if labels is not None:
        warnings += thin_classes(labels, classes)
        margins = margins_of(events, rows, classes) if scale == "logit" else None
        standard, standardised, calibration = _calibrated(raw, margins, labels, classes)
    else:
        calibration = _trusting(raw, _stated_prior(stated, classes))
        warnings.append(
            f"no labels, so the scores are taken as calibrated to within {UNLABELLED_TOLERANCE} "
            f"logits instead of {TOLERANCE}; small shifts will be missed, and a badly calibrated "
            "model will be misread"
        )

    calibrated = calibration(standardised)
    if segment_names and labels is not None:
        tilt = segment_tilts(calibrated, labels, segments, len(tilt))
    fields = {name: values[rows] for name, values in events.fields.items()}
    if trained is None or len(rows):
        cells = Cells.fit(calibrated)
        profiles = profile(calibrated, labels, segments, cells, tilt)
        sample = _sample(calibrated, labels, fields)
        r2 = r2_table(sample.calibrated, sample.weights)
        too_weak = bool(profiles.prior[0] @ r2[:, EVEN] < FAINT)
    else:
        cells = Cells.around(trained)
        profiles = assumed_profile(trained, cells)
        sample = Sample(calibrated, rows, np.zeros(0), {})
        r2, too_weak = np.full((len(classes), len(GRID)), 0.4), False
    if too_weak:
        warnings.append(
            "the scores say too little about the class to show a shift, "
            "so only late labels can correct this model"
        )

    digest = hashlib.sha256(repr((classes.names, scale, segment_names)).encode())
    for array in (standardised.T, segments, labels if trained is None else trained):
        digest.update(np.ascontiguousarray(array, np.float32).data)
    baseline = Baseline(
        classes=classes,
        scale=scale,
        calibration=calibration,
        tolerance=tolerance,
        rows=len(rows),
        segments=segment_names,
        profiles=profiles,
        cells=cells,
        r2=r2,
        too_weak=too_weak,
        sample=sample,
        quality=describe(raw, calibrated, labels, calibration),
        warnings=warnings,
        fingerprint=digest.hexdigest()[:16],
        standard=standard,
    )
    # Only here are the kernels needed, which a service that reads a baseline must do without.
    from priorwatch.engine.reference.ordering import replay

    ts = np.full(len(rows), NO_TIME) if events.ts is None else events.ts[rows]
    return replace(baseline, variation=replay(baseline, calibrated, labels, segments, ts))


def _calibrated(
    raw: Floats, margins: Floats | None, labels: Ints, classes: Classes
) -> tuple[Standard, Floats, Calibration]:
    """Margins are standardised if most round to certainty, or if that clearly lowers log loss."""
    standard = AS_GIVEN if margins is None else fit_standard(margins, labels)
    if margins is None or standard.is_mild:
        refuse_backwards(raw, labels, classes)
        return AS_GIVEN, raw, fit_calibration(raw, labels)
    scaled = standard.probabilities(margins)
    refuse_backwards(scaled, labels, classes)
    plain, better = fit_calibration(raw, labels), fit_calibration(scaled, labels)
    truth = np.arange(len(labels)), labels
    gain = np.log((better(scaled)[truth] + 1e-300) / (plain(raw)[truth] + 1e-300))
    if gain.sum() > 2 * np.sqrt(gain @ gain) or np.mean(raw.max(axis=1) == 1) > 0.5:
        return standard, scaled, better
    return AS_GIVEN, raw, plain


def _without(rows: Ints, faults: Mapping[int, str]) -> Ints:
    return np.setdiff1d(rows, list(faults), assume_unique=True) if faults else rows


def infer_classes(
    events: Events,
    rows: Ints,
    positive: str | None,
    stated: TrainingPrior | None,
    warnings: list[str],
) -> Classes:
    """Name the classes of some rows, adding to ``warnings`` if the positive one is a guess."""
    columns = list(events.class_names)
    if events.class_scores is not None and len(rows):
        chosen = slice(None) if len(rows) == len(events) else rows
        used = ~np.isnan(events.class_scores[chosen]).all(axis=0)
        columns = [columns[index] for index in np.flatnonzero(used)]
    counts: Counter[str] = Counter(dict.fromkeys(stated, 1) if isinstance(stated, Mapping) else {})
    if events.label is not None and (codes := events.label.codes[rows]).max(initial=-1) >= 0:
        seen = zip(events.label.names, np.bincount(codes[codes >= 0]).tolist(), strict=False)
        counts = Counter({name: count for name, count in seen if count})
    elif len(counts) == 1 and len(columns) < 2:
        positive, counts = positive or next(iter(counts)), Counter()
    if events.score is not None:
        # Columns such as p_value need not be class scores.
        named = Classes(tuple(columns), (), True)
        if len(columns) < 2 or (0 < len(counts) <= 2 and min(map(named.index, counts)) < 0):
            columns = []
    classes = Classes.infer(list(counts), columns, positive)
    if len(classes) == 2 and positive is None and not Classes.conventional(classes.names):
        rows_of = [sum(n for name, n in counts.items() if classes.index(name) == i) for i in (0, 1)]
        if rows_of[0] < rows_of[1]:
            classes = replace(classes, names=classes.names[::-1], values=classes.values[::-1])
        warnings.append(
            f"{classes.names[1]!r} is taken as the positive class, for thresholds and for "
            "--cost-fp and --cost-fn; --positive names another"
        )
    return classes


def _labels(
    events: Events, rows: Ints, classes: Classes, stated: TrainingPrior | None, warnings: list[str]
) -> Ints | None:
    if events.label is None or events.label.codes[rows].max(initial=-1) < 0:
        if stated is None:
            raise InputError("the reference has no labels; add them, or give --training-prior")
        return None
    codes = events.label.codes[rows]
    labels = classes.bind(Coded(codes, events.label.names))
    if (unknown := codes[(labels < 0) & (codes >= 0)]).size:
        raise InputError(f"the label {events.label.names[unknown[0]]!r} has no score column")
    if labels.max() == labels[labels >= 0].min():
        raise InputError(
            f"every label is {classes.names[labels.max()]!r}; a reference needs rows of at least "
            "two classes (was it filtered, or is this the wrong column?)"
        )
    if stated is not None:
        warnings.append("the reference has labels, so the training prior is not needed")
    return labels


def _segments(segment: Coded | None, rows: Ints) -> tuple[tuple[str, ...], Ints]:
    if segment is None:
        return (), np.zeros(len(rows), np.int64)
    names = sorted(segment.names[code] for code in np.unique(segment.codes[rows]) if code >= 0)
    if len(names) > MOST_SEGMENTS:
        raise InputError(
            f"the reference has {len(names):,} segments; {MOST_SEGMENTS:,} is the most"
        )
    index = {name: number for number, name in enumerate(names, 1)}
    return tuple(names), segment.lookup([index.get(name, 0) for name in segment.names], 0)[rows]


def _stated_prior(stated: TrainingPrior | None, classes: Classes) -> Floats:
    table = dict(stated) if isinstance(stated, Mapping) else {classes.names[-1]: stated or 0.0}
    shares = classes.shares(table, "the training prior")
    if len(classes) == 2 and len(shares) == 1:
        shares |= {1 - index: 1 - share for index, share in shares.items()}
    prior: Floats = np.array([shares.get(index, 0.0) for index in range(len(classes))])
    if not (prior.min() > 0 and abs(prior.sum() - 1) < 0.02):
        raise InputError(
            f"the training prior must give each of the {len(classes)} classes a share above 0, "
            "and the shares must add up to 1"
        )
    return prior / float(prior.sum())


def _trusting(raw: Floats, trained: Floats) -> Calibration:
    """The model's own scores, moved to the unlabelled reference's prior if there is one."""
    moved = trained
    if len(raw):
        moved = (estimate_prior(raw, trained).prior * len(raw) + trained) / (len(raw) + 1)
    return Calibration(Link(), np.ones(1), np.log(moved / trained))


def _sample(calibrated: Floats, labels: Ints | None, fields: Mapping[str, Floats]) -> Sample:
    rows, classes = calibrated.shape
    most = int(np.clip(500_000 // classes, 2 * classes, 4000))
    if labels is not None:
        return subsample(calibrated, labels, fields, most)
    # Each row stands in for several classes, at evenly spaced points of its posterior.
    copies = int(np.clip(2_000_000 // calibrated.size, 1, 50))
    points = (np.arange(copies) + np.random.default_rng(0).random((rows, 1))) / copies
    drawn = (points[:, :, None] > calibrated.cumsum(axis=1)[:, None, :-1]).sum(axis=2)
    pairs, counts = np.unique(np.arange(rows)[:, None] * classes + drawn, return_counts=True)
    kept = {name: values[pairs // classes] for name, values in fields.items()}
    return subsample(calibrated[pairs // classes], pairs % classes, kept, most, counts / copies)
