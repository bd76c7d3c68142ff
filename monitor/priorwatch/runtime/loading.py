"""Turns the configuration into a catalog: a baseline, costs and limits for each model."""

import glob
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import numpy as np

from priorwatch import costs
from priorwatch.config import Config, ModelSettings
from priorwatch.engine.catalog import Catalog, Model
from priorwatch.engine.reference.baseline import Baseline, load_baselines
from priorwatch.engine.reference.fitting import TrainingPrior, fit_baselines
from priorwatch.engine.reference.overlap import note_extents
from priorwatch.engine.rows.events import Events
from priorwatch.engine.rows.keys import DEFAULT_MODEL
from priorwatch.errors import InputError
from priorwatch.runtime.reading.columns import Decoder, is_within
from priorwatch.runtime.reading.label_book import labelled_source
from priorwatch.runtime.reading.logfile import Source, named_columns, read_logs
from priorwatch.runtime.reading.reference import joined
from priorwatch.runtime.reading.span import Span, reference_span
from priorwatch.settings.costs import CostSettings
from priorwatch_connectors.files.documents import read_document
from priorwatch_connectors.files.sources import copy_pipes, expand


def load_catalog(
    config: Config, log: Events | None = None, fitted: Mapping[str, Baseline] | None = None
) -> Catalog:
    """Read or fit every baseline. With only a training prior, ``log`` shows the score columns."""
    models = []
    for key, baseline in read_baselines(config, log, fitted=fitted).items():
        own, baseline = _settings_of(config, key), _chosen_inputs(baseline, config)
        matrices = cost_matrices(config, key, baseline.classes.names)
        by_segment = {name: matrix for name, matrix in matrices.items() if name is not None}
        general = _general_costs(config, baseline.classes.names) if own.costs else None
        limits = own.limits or config.limits
        models.append(Model(key, baseline, matrices[None], limits, by_segment, general))
    _refuse_unknown_inputs(models, config)
    if config.input.segment and not any(model.baseline.segments for model in models):
        raise InputError(
            f"the reference has no segments; make it from a log with the column "
            f"{config.input.segment!r}, giving --segment to fit as well"
        )
    if not config.input.segment and any(model.segment_costs for model in models):
        raise InputError("some segments have costs of their own, but input.segment is not set")
    return Catalog(models, config.monitor, config.labels)


def _chosen_inputs(baseline: Baseline, config: Config) -> Baseline:
    """A stored baseline may hold more inputs than are to be watched."""
    chosen, profile = config.input.inputs, baseline.inputs
    if profile is None or chosen == "auto":
        return baseline
    asked = [] if isinstance(chosen, str) else chosen
    kept = [i for i, name in enumerate(profile.names) if any(is_within(name, a) for a in asked)]
    return replace(baseline, inputs=profile.only(kept))


def _refuse_unknown_inputs(models: Sequence[Model], config: Config) -> None:
    known = [name for model in models for name in offered_inputs(model.baseline)]
    for asked in () if isinstance(config.input.inputs, str) else config.input.inputs:
        if not any(is_within(name, asked) for name in known):
            raise InputError(
                f"--inputs names {asked!r}, which the reference lacks; a baseline has only the "
                "inputs that it was fitted with"
            )


def offered_inputs(baseline: Baseline) -> list[str]:
    """The reference's columns that are watched, and those that were skipped."""
    skipped = cast(dict[str, str], baseline.quality.get("skipped_inputs", {}))
    return [*(baseline.inputs.names if baseline.inputs else ()), *skipped]


def named_files(config: Config) -> list[str]:
    """Every file of data that the settings point to, so that no output replaces one."""
    named = [config.reference, config.labels.file, *(m.reference for m in config.models.values())]
    return [path for name in named if name for path in (name, *glob.glob(name))]


def _general_costs(config: Config, classes: Sequence[str]) -> costs.CostMatrix:
    """The top-level costs. If they are for other classes, every mistake costs the same."""
    try:
        return costs.build(config.costs, classes)
    except InputError:
        return costs.CostMatrix.zero_one(classes)


def mismatches(config: Config, catalog: Catalog) -> list[str]:
    """Warnings of what is lost because a baseline was fitted with other settings than these."""
    unfollowed = [] if config.input.segment else lost_segments(catalog, "--segment")
    return unfollowed + lost_fields(catalog)


def lost_segments(catalog: Catalog, option: str) -> list[str]:
    """The warning, if any is due, for events that come without a segment."""
    message = (
        f"the baseline has segments, but they are not followed; name their column with {option}"
    )
    return [message] * (catalog.keys > len(catalog.models))


def lost_fields(catalog: Catalog) -> list[str]:
    """The warning, if any is due, that the costs need a field which a baseline lacks."""
    lacking = [
        f"the baseline lacks {name!r}, so cost and recall are unknown without labels; "
        "give the costs to fit as well, on a reference with that column"
        for model in catalog.models.values()
        for name in model.costs.fields
        if model.baseline.rows and name not in model.baseline.sample.fields
    ]
    return lacking[:1]


def _settings_of(config: Config, key: str) -> ModelSettings:
    """A version has its own table, or else its model's."""
    return config.models.get(key) or config.models.get(key.rpartition("@")[0]) or ModelSettings()


def cost_tables(config: Config, key: str) -> dict[str | None, tuple[str, CostSettings]]:
    """A model's costs (under None) and its segments', each with its place in the file."""
    own = _settings_of(config, key)
    tables: dict[str | None, tuple[str, CostSettings]] = {
        None: (f"models.{key}.costs", own.costs) if own.costs else ("costs", config.costs)
    }
    for name, segment in own.segments.items():
        tables[name] = (f"models.{key}.segments.{name}.costs", segment.costs)
    return tables


def cost_matrices(
    config: Config, key: str, classes: Sequence[str]
) -> dict[str | None, costs.CostMatrix]:
    """A model's costs (under None) and its segments', for these classes."""
    matrices = {}
    for segment, (place, settings) in cost_tables(config, key).items():
        try:
            matrices[segment] = costs.build(settings, classes)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return matrices


def cost_fields(config: Config) -> list[str]:
    """The event fields that any of the costs depend on."""
    entries = []
    for key in (DEFAULT_MODEL, *config.models):
        for _, each in cost_tables(config, key).values():
            entries += [each.fp, each.fn]
            for row in (each.matrix or each.benefits or {}).values():
                entries += row.values()
    entries += [config.costs.fp, config.costs.fn]
    return list(dict.fromkeys(entry.field for entry in entries if entry and entry.field))


def read_baselines(
    config: Config,
    log: Events | None = None,
    files: Sequence[str] = (),
    fitted: Mapping[str, Baseline] | None = None,
) -> dict[str, Baseline]:
    """Every model's baseline, by key. ``files`` or ``fitted`` replace the top-level reference."""
    span = reference_span(config) if files else None
    files = files or ([config.reference] if config.reference else [])
    baselines = dict(fitted or {})
    if not fitted and (files or config.training_prior):
        baselines = _read(config, files, config.training_prior, log, span)
    for name, own in config.models.items():
        if own.reference or own.training_prior:
            paths = [own.reference] if own.reference else []
            found = _read(config, paths, own.training_prior, named=True)
            baselines |= _named(name, found)
        elif not any(name in (key, key.rpartition("@")[0]) for key in baselines):
            known = f" The reference has: {', '.join(islice(baselines, 20))}" if baselines else ""
            raise InputError(f"models.{name} needs a reference or a training_prior.{known}")
    if not baselines and log is not None and log.label is not None and log.label.names:
        raise InputError(
            "there is no reference. The log has labels, so its first part can be one: say where "
            "that ends with --reference-until TIME|ROWS. Or give --reference or --training-prior"
        )
    if not baselines:
        raise InputError(
            "give --reference (a labelled log, or a baseline from fit) or --training-prior"
        )
    return baselines


def own_baselines(config: Config, log: Source) -> dict[str, Baseline] | None:
    """The baselines of a log's first part, if ``reference_until`` makes that the reference."""
    if config.reference_until is None:
        return None
    events = read_reference(config, log, config.training_prior, reference_span(config))
    try:
        return fit_reference(config, events, config.training_prior)
    except InputError as error:
        raise InputError(f"the rows before --reference-until: {error}") from None


def _named(name: str, found: Mapping[str, Baseline]) -> dict[str, Baseline]:
    """The baselines that belong to ``name``, from a reference that may or may not name it."""
    model, versioned, _ = name.partition("@")
    chosen = {}
    for key, baseline in found.items():
        owner, at, version = key.partition("@")
        renamed = model + at + version if at else name
        if owner in (model, DEFAULT_MODEL) and (renamed == name or not versioned):
            chosen[renamed] = baseline
    if not chosen:
        raise InputError(f"models.{name}.reference holds only: {', '.join(islice(found, 20))}")
    return chosen


def _read(
    config: Config,
    files: Sequence[str],
    prior: float | Mapping[str, float] | None,
    log: Events | None = None,
    span: Span | None = None,
    named: bool = False,
) -> dict[str, Baseline]:
    settings, stored = config.input, None
    with ExitStack() as stack:
        found, copies = expand(files), {}
        if not all(map(os.path.isfile, found)):  # A pipe is read once to see what it holds.
            copies = copy_pipes(found, Path(stack.enter_context(TemporaryDirectory())))
        if len(found) == 1:
            stored = read_document(copies.get(found[0], found[0]), '"priorwatch baseline"')
        if not files:
            events = _columns_only(config, prior, log)
        elif stored is None:
            source = partial(read_logs, files, copies=copies)
            events = read_reference(config, source, prior, span, named)
    try:
        if stored is None:
            return fit_reference(config, events, prior)
        if prior:
            raise InputError("a baseline has its own prior; leave out --training-prior")
        baselines = load_baselines(stored)
        for baseline in baselines.values():
            if "scale" in settings.model_fields_set and baseline.scale != settings.scale:
                raise InputError(f"fitted on the {baseline.scale} scale, not {settings.scale}")
        return baselines
    except InputError as error:
        raise InputError(f"{', '.join(files) or 'training_prior'}: {error}") from None


def read_reference(
    config: Config,
    source: Source,
    prior: TrainingPrior | None,
    span: Span | None = None,
    named: bool = False,
) -> Events:
    """A reference's rows in their order, which need labels unless there is a training prior.

    One that is ``named`` by a model's table need not say whose it is.
    """
    keys = ("segment",) if named else ("model", "version", "segment")
    # Late labels are the log's, so they serve a reference only if that is the log or a part of it.
    own = span is not None
    needs = ["score", *named_columns(config.input, *keys), *["label"] * (not prior)]
    ids = own and bool(config.labels.file)
    decoder = Decoder(config.input, cost_fields(config), ids=ids, audits=True, reference=True)
    chunks = (labelled_source(config, source) if own else source)(decoder, needs)
    return joined(chunk.events for chunk in (span.select(chunks) if span else chunks))


def fit_reference(
    config: Config, events: Events, prior: TrainingPrior | None
) -> dict[str, Baseline]:
    """A baseline for each model among those rows."""
    if not len(events) and not prior:
        raise InputError("the reference has no rows")
    settings = config.input
    baselines = fit_baselines(
        events,
        scale=settings.scale,
        positive=settings.positive,
        training_prior=prior,
        whole="labels_for" in config.labels.model_fields_set and config.labels.labels_for == "all",
    )
    note_extents(events, baselines)
    if events.inputs is None or not events.inputs.names:
        return baselines
    # Only here are the kernels needed, which a service that reads a baseline must do without.
    from priorwatch.engine.causes.learning import with_inputs

    return with_inputs(events, baselines, asked=settings.inputs != "auto")


def _columns_only(config: Config, prior: object, log: Events | None) -> Events:
    """No rows, in the shape that scores will have."""
    names = tuple(prior) if isinstance(prior, Mapping) else ()
    if log is not None and log.score is None:
        names = tuple(log.class_names)
    elif len(names) <= 2 and (
        log is not None or "class_prefix" not in config.input.model_fields_set
    ):
        return Events(score=np.empty(0))
    return Events(class_scores=np.empty((0, len(names))), class_names=names)
