"""One learner's capacity, measured on reports that were recorded beforehand. No broker."""

import time

import numpy as np

from benchmarks.speed.measuring import Row
from priorwatch.config import load_config
from priorwatch.engine.learner import Learner
from priorwatch.engine.reference.baseline import dump_baselines
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.bundles import encode_bundles
from priorwatch.engine.rows.events import Coded, Events
from priorwatch.engine.rows.summary import Summary
from priorwatch.engine.scorer import PolicyBook, score
from priorwatch.engine.stored.fields import check
from priorwatch.runtime.daemon.kafka import wire
from priorwatch.runtime.daemon.kafka.ordering import Sequencer
from priorwatch.runtime.daemon.past import Past
from priorwatch.runtime.loading import load_catalog
from tests.support.deployment import scores_for

PRIOR = 0.1
COMMITS_A_SECOND = 10
WARM_SECONDS, SECONDS = 2, 6


def write_fleet(path, models, rows=500):
    """A baseline of its own for each of ``m0``, ``m1`` and so on."""
    scores, labels = scores_for(np.full(models * rows, PRIOR), 0, PRIOR)
    names = Coded(np.arange(models).repeat(rows), [f"m{number}" for number in range(models)])
    events = Events(score=scores, label=Coded.of(list(map(str, labels))), model=names)
    path.write_bytes(dump_baselines(fit_baselines(events)))
    return path


def _recorded(catalog, workers, seed):
    """Each commit's messages: one from each worker, with one event of each model."""
    names, commits = list(catalog.models), (WARM_SECONDS + SECONDS) * COMMITS_A_SECOND
    turns, span = commits * workers, 10**6 // COMMITS_A_SECOND
    turn, model = np.divmod(np.arange(turns * len(names)), len(names))
    events = Events(
        score=scores_for(np.full(len(turn), PRIOR), seed, PRIOR)[0],
        ts=turn // workers * span + np.random.default_rng(seed).integers(span, size=len(turn)),
        model=Coded(model, names),
    )
    summaries = score(events, catalog, PolicyBook(catalog)).summaries[: len(names)]
    # Scoring each batch apart gives the same tables, and takes minutes.
    ((_, runs),) = encode_bundles([each.take(slice(1)) for each in summaries], 10**6)
    rows = Summary.join(summaries)
    for commit in range(commits):
        messages, end = [], (commit + 1) * span
        for worker in range(workers):
            table = rows.take(slice(commit * workers + worker, None, turns)).encode(10**6)
            marks = [wire.Mark(worker, (commit + 1) * len(names), end, "current")]
            messages.append(wire.encode(wire.Report(marks, end, [table], runs=[runs])))
        yield messages


def learner_load(catalog, commits, workers):
    """The share of a core that it takes to decode, order, check, learn and snapshot the commits."""

    def usable(summary):
        if model := catalog.models.get(summary.model):
            check(summary, model.baseline.sizes)
        return True

    learner, sequencer, past, offset = Learner(catalog), Sequencer(workers, 60, usable), Past(), 0
    learner.go_live()
    for number, messages in enumerate(commits):
        now = number / COMMITS_A_SECOND
        if now == WARM_SECONDS:
            start = time.process_time()
        for message in messages:
            sequencer.add(offset := offset + 1, wire.decode_to_learner(message), now)
        if not sequencer.gathering(now):
            for summary in sequencer.release(now):
                past.add(learner.update(summary))
            learner.snapshot(changed_only=True)
    return (time.process_time() - start) / SECONDS


def capacity(bench):
    """Every worker sees every model in every commit."""
    models, workers = 1000, 16
    baseline = write_fleet(bench.folder / "fleet.json", models)
    catalog = load_catalog(load_config(None, {"reference": str(baseline)}))
    commits = list(_recorded(catalog, workers, bench.seed))
    rate = workers * models * COMMITS_A_SECOND
    work = f"Learner, {models:,} models on {workers} workers, {rate:,} events a second"
    yield Row(work, 100 * learner_load(catalog, commits, workers), "% of a core", most=100)
