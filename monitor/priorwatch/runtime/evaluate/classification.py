"""Evaluates a classifier's scores: settles the classes and costs, then grades each batch."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain

import numpy as np

from priorwatch import costs, metrics
from priorwatch.arrays import Floats, Ints
from priorwatch.config import Config
from priorwatch.costs import CostMatrix
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.reference.baseline import Baseline
from priorwatch.engine.reference.fitting import infer_classes
from priorwatch.engine.rows.classes import Classes
from priorwatch.engine.rows.events import Events
from priorwatch.engine.rows.keys import DEFAULT_MODEL
from priorwatch.engine.rows.margins import margins_of
from priorwatch.engine.rows.probabilities import probabilities
from priorwatch.engine.whole_file import BatchEstimator
from priorwatch.errors import InputError
from priorwatch.runtime.evaluate.grading import Grading
from priorwatch.runtime.evaluate.label_free import label_free
from priorwatch.runtime.evaluate.result import Evaluation, Selection, requiring
from priorwatch.runtime.loading import cost_fields, cost_matrices, load_catalog
from priorwatch.runtime.reading.logfile import Chunk, named_columns
from priorwatch.settings.evaluate import ClassificationOptions, EvaluateOptions
from priorwatch.stats.correction import two_columns

Batch = tuple[Events, Ints]


def evaluate_classifier(
    chunks: Iterable[Chunk],
    config: Config,
    options: EvaluateOptions,
    fitted: Mapping[str, Baseline] | None,
) -> Evaluation:
    """Figures from the labels, and with a reference also those that need none."""
    wanted = options.classification or ClassificationOptions()
    referenced = bool(fitted or config.reference or config.training_prior) or any(
        own.reference or own.training_prior for own in config.models.values()
    )
    needs = ["score", *named_columns(config.input, "model", "version", "segment")]
    selection, warnings = Selection(options.model), list[str]()
    # Where models have costs of their own, a field may be absent from another model's files.
    required = () if config.models else cost_fields(config)
    log = requiring(
        chunks, needs if referenced or config.labels.file else [*needs, "label"], required
    )
    batches: Iterator[Batch] = ((events, selection.rows(events)) for events in log)
    batches = (batch for batch in batches if len(batch[1]))
    if (first := next(batches, None)) is None:
        raise selection.nothing()
    batches, key = chain([first], batches), next(iter(selection.models), DEFAULT_MODEL)

    model = estimator = None
    if referenced:
        model, estimator = _from_reference(load_catalog(config, first[0], fitted), key)
        key, classes, scale = model.name, model.baseline.classes, model.baseline.scale
        warnings += model.baseline.warnings
    else:
        (classes, batches), scale = _settle_classes(batches, config, warnings), config.input.scale
    matrices = cost_matrices(config, key, classes.names)
    _check(wanted, matrices)
    fields = list(dict.fromkeys(name for each in matrices.values() for name in each.fields))

    grading, by_audit = (Grading(matrices[None], wanted.threshold) for _ in range(2))
    strangers = Counter[str]()
    for events, rows in batches:
        if len(selection.models) > 1 and (referenced or config.models):
            raise InputError(f"--model must pick one of the models: {', '.join(selection.models)}")
        rows = selection.finite(events, rows, fields)
        posterior, refused = probabilities(events, rows, classes, scale)
        selection.reject(refused)
        rows = np.setdiff1d(rows, list(refused), assume_unique=True) if refused else rows
        if wanted.negatives_kept:
            posterior = two_columns(
                costs.repair_undersampling(posterior[:, 1], wanted.negatives_kept)
            )
        labels = _labels(events, rows, classes, strangers)
        for matrix, own in _by_costs(events, rows, matrices):
            values = {name: events.fields[name][rows[own]] for name in matrix.fields}
            margins = margins_of(events, rows[own], classes) if scale == "logit" else None
            grading.add(matrix, posterior[own], labels[own], values, margins)
            if events.audit is not None:
                audit = events.audit[rows[own]]
                by_audit.add(matrix, posterior[own], labels[own], values, margins, audit)
        if estimator:
            estimator.add(events)

    counts = grading.confusion.matrix.sum(axis=1)
    facts = selection.facts(grading.rows) | {"labelled": int(counts.sum()), "classes": len(classes)}
    # Where only some rows have labels, or only audited rows are given, the audit speaks for all.
    if by_audit.labelled and (grading.labelled < grading.rows or by_audit.labelled == grading.rows):
        grading, facts["audited"] = by_audit, by_audit.labelled
    elif grading.is_selective():
        warnings.append(
            "flagged rows have labels at another rate than the rest, so only precision describes "
            "all traffic; an audit (--audit-rate) or --default-label gives the other figures"
        )
    warnings += selection.warnings() + _stranger_warnings(strangers, int(counts.sum()), classes)
    if not counts.any() and not referenced:
        raise InputError("no row has a label; give --reference for the figures that need none")
    if len(classes) == 2:
        facts["positive"] = classes.names[1]
    threshold = wanted.threshold
    if threshold is None and len(matrices) == 1:
        threshold = matrices[None].threshold
    facts |= {"beta": options.beta} | ({} if threshold is None else {"threshold": threshold})
    relevance = None
    if wanted.relevance:
        relevance = _relevance(wanted.relevance, classes, model.baseline.prior if model else counts)
    figures = grading.figures(options.beta, threshold, relevance)
    if estimator and model:
        if threshold is not None and wanted.negatives_kept:
            threshold = float(costs.repair_undersampling(threshold, 1 / wanted.negatives_kept))
        figures.include(label_free(estimator, model, threshold))
    return Evaluation("classification", facts, figures, grading.curves(), warnings)


def _from_reference(catalog: Catalog, key: str) -> tuple[Model, BatchEstimator]:
    if key == DEFAULT_MODEL and len(catalog.models) == 1:
        [key] = catalog.models
    if (model := catalog.find(key)) is None:
        raise InputError(f"the model {key!r} has no baseline; --model picks another")
    return model, BatchEstimator(catalog)


def _settle_classes(
    batches: Iterator[Batch], config: Config, warnings: list[str]
) -> tuple[Classes, Iterator[Batch]]:
    """Read on until the classes are known. Returns them, with the batches from the start."""
    held: list[Batch] = []
    seen: Counter[str] = Counter()
    positive, named = config.input.positive, named_columns(config.input, "score", "class_prefix")
    for events, rows in batches:
        if named == ["score"] and events.score is None:
            raise InputError(f"no column {config.input.score!r}; --class-prefix names class scores")
        if "score" in named and events.score is not None:
            events = replace(events, class_scores=None, class_names=())
        held.append((events, rows))
        if len(events.class_names) > 1:
            return infer_classes(events, rows, positive, None, warnings), chain(held, batches)
        if events.label is not None:
            codes, counts = np.unique(events.label.codes[rows], return_counts=True)
            found = zip(codes.tolist(), counts.tolist(), strict=True)
            seen.update({events.label.names[code]: count for code, count in found if code >= 0})
        if len(pair := _pair(seen, positive)) == 2:
            return Classes.infer(pair, [], positive), chain(held, batches)
    usual = Classes.infer([], [], positive)
    if all(usual.index(name) >= 0 for name in seen):
        return usual, iter(held)
    if len(seen) == 1 and positive:
        # A log of negatives alone is sound, unless the positive class was misspelt.
        warnings.append(f"no label is {positive!r}; every row counts as negative")
        return Classes.infer([*seen, positive], [], positive), iter(held)
    listed = ", ".join(repr(name[:40]) for name, _ in seen.most_common(5))
    wrong = f", not {positive!r}" if positive else ""
    raise InputError(f"the labels are {listed}{wrong}; name the score's class with --positive")


def _pair(seen: Counter[str], positive: str | None) -> list[str]:
    """The commonest spelling of each of the two classes, among the labels so far."""
    usual, spelling = Classes.infer([], [], positive), dict[bool, str]()
    for name in sorted(seen, key=lambda name: (name.startswith("-1"), -seen[name])):
        # Once the positive class is named, the other may be called anything.
        if positive or usual.index(name) == 1 or Classes.conventional([name, "1"]):
            spelling.setdefault(usual.index(name) == 1, name)
    return list(spelling.values())


def _check(wanted: ClassificationOptions, matrices: dict[str | None, CostMatrix]) -> None:
    matrix = matrices[None]
    if any(each.actions != matrix.actions for each in matrices.values()):
        raise InputError("a segment's costs must have the same actions as its model's")
    if wanted.threshold is not None and matrix.constant.shape != (2, 2):
        raise InputError("--threshold needs two classes and two actions")
    if wanted.negatives_kept and len(matrix.classes) != 2:
        raise InputError("--negatives-kept needs two classes")
    if wanted.relevance and not matrix.predicts_classes:
        raise InputError("--relevance needs decisions that are classes, not named actions")


def _labels(events: Events, rows: Ints, classes: Classes, strangers: Counter[str]) -> Ints:
    if events.label is None:
        return np.full(len(rows), -1)
    labels, codes = classes.bind(events.label)[rows], events.label.codes[rows]
    for code in codes[(labels < 0) & (codes >= 0)].tolist():
        name = events.label.names[code][:40]
        strangers[name if name in strangers or len(strangers) < 100 else "..."] += 1
    return labels


def _stranger_warnings(strangers: Counter[str], labelled: int, classes: Classes) -> list[str]:
    """A few labels that name no class are slips; many mean that the classes are wrong."""
    if not strangers:
        return []
    listed = ", ".join(repr(name) for name, _ in strangers.most_common(5))
    known = ", ".join(map(repr, classes.names[:10]))
    found = f"{strangers.total():,} of the labels ({listed}) are none of the classes ({known})"
    if strangers.total() > labelled / 4:
        raise InputError(f"{found}; more than two classes need one p_<class> column each")
    return [f"{found}; those rows count as unlabelled"]


def _by_costs(
    events: Events, rows: Ints, matrices: dict[str | None, CostMatrix]
) -> Iterator[tuple[CostMatrix, slice | Ints]]:
    """Each matrix, with the places among ``rows`` that it is for."""
    if len(matrices) == 1 or events.segment is None:
        yield matrices[None], slice(None)
        return
    place = {segment: index for index, segment in enumerate(matrices)}
    kinds = events.segment.lookup([place.get(name, 0) for name in events.segment.names], 0)[rows]
    for index, matrix in enumerate(matrices.values()):
        yield matrix, np.flatnonzero(kinds == index)


def _relevance(text: str, classes: Classes, counts: Floats) -> Floats:
    if text == "prevalence":
        return metrics.relevance_from_prevalence(counts)
    items = [item.strip() for item in text.split(",")]
    if all("<" in item for item in items):
        chains = [[name.strip() for name in item.split("<")] for item in items]
        return metrics.relevance_from_order(classes.names, chains)
    try:
        given = {name.strip(): float(value) for name, value in (i.rsplit("=", 1) for i in items)}
    except ValueError:
        raise InputError(
            "--relevance takes prevalence, values such as a=1,b=0.5, or an order such as c<b<a"
        ) from None
    return metrics.relevance_from_names(classes.names, given)
