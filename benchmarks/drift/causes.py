"""Inputs and slices: broken inputs named, quiet otherwise, and the inputs' help in correcting.

Normal traffic is dealt as in `traffic`. A fault begins halfway through it, in one input: it goes
missing, sticks at its median (a category, at its commonest value) or at 0, or grows a hundredfold.
"""

import copy
import warnings
from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import priorwatch
from benchmarks.drift.common import row
from benchmarks.drift.inputs import MODELS, moved_logs
from benchmarks.drift.traffic import theirs

SETS = (
    "covid_tests",
    "hotel_cancellations",
    "kdd_intrusions",
    "beijing_smog",
    "food_inspections",
    "shelter_outcomes",
)
NAMED_WITHIN, CHUNK = 2000, 1000
VISIBLE = 0.02
"""A fault that changes a smaller share of the rows is counted apart."""


def load(options, name):
    """A set's rows, the names of its inputs, and how many rows its reference has."""
    parts = [pd.read_parquet(options.data / name / f"{p}.parquet") for p in ("reference", "stream")]
    log = pd.concat(parts, ignore_index=True).drop(columns="id")
    return log, list(log.columns[list(log.columns).index("label") + 1 :]), len(parts[0])


def dealt(log, rng):
    chosen = np.isin(np.arange(len(log)) * 60 // len(log), rng.permutation(60)[:30])
    return log[chosen].reset_index(drop=True), log[~chosen].reset_index(drop=True)


def monitor_of(reference, **settings):
    with warnings.catch_warnings(action="ignore"):
        return priorwatch.Monitor(reference, **settings)


def own_model(training, inputs):
    """A function that gives rows the scores of a model trained on `training`."""
    text = [name for name in inputs if training[name].dtype.kind not in "fi"]
    kinds = {name: pd.Index(training[name].value_counts().index[:60]) for name in text}

    def table(rows):
        return rows[inputs].assign(**{n: kind.get_indexer(rows[n]) for n, kind in kinds.items()})

    model = HistGradientBoostingClassifier(max_iter=30, random_state=0)
    model.fit(table(training), training["label"])

    def scored(rows):
        scores = model.predict_proba(table(rows))
        by_class = {f"p_{k}": each for k, each in zip(model.classes_, scores.T, strict=True)}
        return rows.assign(**by_class if len(by_class) > 2 else {"score": scores[:, 1]})

    return scored


def faults(reference, rows, inputs):
    """Each fault's kind, whether it is in one slice, its input and the rows under it.

    The slice is the value of another input whose share is nearest a quarter.
    """
    shares = {name: reference[name].value_counts(normalize=True) for name in inputs}
    for name in inputs:
        column, numeric = rows[name], rows[name].dtype.kind in "fi"
        usual = reference[name].median() if numeric else shares[name].index[0]
        kinds = {"missing": None, "constant": usual}
        kinds |= {"zeroed": 0.0, "100 times": column * 100} if numeric else {}
        *_, by, value = min(
            (reference[other].dtype.kind in "fi" or share < 0.1, abs(share - 0.25), other, value)
            for other in inputs
            for value, share in shares[other].items()
            if other != name
        )
        for (kind, new), sliced in product(kinds.items(), (False, True)):
            where = (rows[by] == value) | (not sliced)
            yield kind, sliced, name, rows.assign(**{name: column.mask(where, new)})


def first_named(alerts):
    firing = (alert for alert in alerts if alert.status == "firing")
    return {each["name"] for alert in firing for each in alert.details.get("inputs", [])[:1]}


def _blames(options, jobs):
    """For `(reference, streams)` of inputs: each peer's `(streams, chunks, inputs)` alarms."""
    if not options.peers:
        return [{} for _ in jobs]
    plain = [
        ("inputs", _plain(reference), [_plain(each) for each in streams], CHUNK)
        for reference, streams in jobs
    ]
    return theirs(options, plain)


def _plain(frame):
    return {n: c.astype(object).where(c.notna(), None).to_numpy() for n, c in frame.items()}


def broken_inputs(options):
    found, jobs = defaultdict(list), []
    for (index, name), rescored, seed in product(enumerate(SETS), (0, 1), range(options.deals)):
        log, inputs, trained = load(options, name)
        scored = own_model(log[:trained], inputs) if rescored else lambda rows: rows
        log = scored(log[trained:]) if rescored else log
        reference, stream = dealt(log, np.random.default_rng([options.seed, index, seed]))
        monitor, half = monitor_of(reference), len(stream) // 2
        monitor.update(stream[:half])
        rows, cases = stream[half : half + NAMED_WITHIN], []
        for kind, sliced, broken, faulty in faults(reference, rows, inputs):
            changed = ((faulty[broken] != rows[broken]) & rows[broken].notna()).mean()
            if not changed:
                continue
            named = broken in first_named(copy.deepcopy(monitor).update(scored(faulty)).alerts)
            case = ("own model" if rescored else "as scored") + ", in one slice" * sliced
            found[f"{case}: every fault"].append(named)
            if changed >= VISIBLE:
                found[f"{case}: faults that change 2% of rows"].append(named)
                found[f"{kind}: faults that change 2% of rows"].append(named)
                cases += [(case, broken, faulty[[broken]])] * (not seed and not rescored)
                if options.verbose and not named:
                    print(f"  {name}, {case}: missed {broken}, {kind}, {changed:.0%} of rows")
        if cases:
            jobs.append((reference[inputs], [rows[inputs]], cases))
    answers = _blames(options, [(r, [*s, *(c[2] for c in cases)]) for r, s, cases in jobs])
    for (reference, _, cases), answer in zip(jobs, answers, strict=True):
        for who, (normal, *alarms) in answer.items():
            blamed = dict(zip(reference, np.any(normal, axis=0), strict=True))
            for (case, broken, _), alarm in zip(cases, alarms, strict=True):
                others = any(flag for name, flag in blamed.items() if name != broken)
                found[f"{case}: {who} flags it"].append(np.any(alarm))
                found[f"{case}: {who} flags it alone"].append(np.any(alarm) and not others)
    for what, named in sorted(found.items()):
        row(f"Broken input named first, {what}", f"{np.mean(named):.1%} of {len(named)}")


def _in_alarm(alerts, rows):
    alarm, since = np.zeros(rows + 1, bool), {}
    for alert in alerts:
        since.setdefault(alert.id, alert.row)
        if alert.status == "resolved":
            alarm[since.pop(alert.id) : alert.row] = True
    alarm[min(since.values(), default=rows) :] = True
    return alarm[:-1].mean(), sum(not alert.update for alert in alerts)


def quiet_inputs(options):
    found, jobs = defaultdict(list), []
    for (index, name), seed in product(enumerate(SETS), range(options.deals)):
        log, inputs, _ = load(options, name)
        reference, stream = dealt(log, np.random.default_rng([options.seed, index, seed]))
        for watched in ("none", "auto"):
            alerts = monitor_of(reference, inputs=watched).update(stream).alerts
            found[f"priorwatch, --inputs {watched}"].append(_in_alarm(alerts, len(stream)))
        for alert in alerts if options.verbose else ():
            if alert.kind == "data_quality":
                print(f"  {name}, row {alert.row}: {alert.message}")
        jobs += [(reference[inputs], [stream[inputs][: 20 * CHUNK]])] * (not seed)
    for answer in _blames(options, jobs):
        for who, (alarms,) in answer.items():
            alarm = np.any(alarms, axis=1)
            found[who].append((alarm.mean(), (np.diff(alarm * 1, prepend=0) > 0).sum()))
    for who, figures in found.items():
        share, incidents = np.mean(figures, axis=0)
        row(
            f"Normal traffic, {who}: rows in alarm; incidents a stream",
            f"{share:.1%}; {incidents:.2f}",
        )


def shifted_mix(options):
    """Rows are split at random. The stream is drawn with one class's odds times or over 4."""
    found, jobs = defaultdict(list), []
    for (index, name), odds in product(enumerate(SETS), (4, 1 / 4)):
        log, inputs, _ = load(options, name)
        rng = np.random.default_rng([options.seed, index])
        log = log.drop(columns="ts", errors="ignore").sample(frac=1, random_state=rng)
        reference, pool = log[: min(len(log) // 3, 20_000)], log[len(log) // 3 :]
        chosen = pool["label"] == pool["label"].value_counts().index[1]
        weights = np.where(chosen, odds, 1.0)
        stream = pool.iloc[rng.choice(len(pool), 10 * CHUNK, p=weights / weights.sum())]
        with warnings.catch_warnings(action="ignore"):
            drifted = priorwatch.replay(stream, reference, period=CHUNK).table("inputs")["drifted"]
        found["priorwatch"].append(np.mean(drifted))
        jobs.append((reference[inputs], [stream[inputs]]))
    for answer in _blames(options, jobs):
        for who, alarms in answer.items():
            found[who].append(np.mean(alarms))
    for who, shares in found.items():
        row(
            f"Pure shift, {who}: checks that say drifted; worst set",
            f"{np.mean(shares):.1%}; {max(shares):.1%}",
        )


def one_country(options):
    """The rate goes from 3% to 40% in one of 12 countries. The model does not know the country."""
    for separation in (1.5, 2.5):
        named = []
        for seed in range(3 * options.repeats):
            rng = np.random.default_rng([options.seed, seed])

            def draw(rows, rate, rng=rng, separation=separation):
                sizes = {"device": 3, "channel": 5, "country": 12, "plan": 8}
                log = {
                    n: np.char.add(n[0], rng.integers(k, size=rows).astype(str))
                    for n, k in sizes.items()
                }
                label = rng.random(rows) < np.where(log["country"] == "c7", rate, 0.03)
                margin = separation * rng.normal(separation * (label - 0.5)) + np.log(0.03 / 0.97)
                return pd.DataFrame(log | {"score": expit(margin), "label": label * 1})

            monitor = monitor_of(draw(20_000, 0.03))
            monitor.update(draw(5000, 0.03))
            slices = [a.details["slices"] for a in monitor.update(draw(20_000, 0.4)).alerts][:1]
            first = [(each["name"], each["value"]) for found in slices for each in found[:1]]
            named += [first == [("country", "c7")]] * len(slices)
        row(
            f"One country of 12, separation {separation}: runs that alert; named first in those",
            f"{len(named)} of {3 * options.repeats}; {np.mean(named):.1%}",
        )


def _frame(model, inputs, labels):
    columns = {f"x{i}": column for i, column in enumerate(inputs.T)}
    return pd.DataFrame(columns | {"score": model.predict_proba(inputs)[:, 1], "label": labels})


def _costs(reference, stream, known=None):
    """The cost over `calibrated`'s: without the inputs, with them, and at a `known` rate."""
    rate, labels = reference["label"].mean(), stream["label"].to_numpy()

    def paid(flagged):
        return np.where(labels, ~flagged * (1 - rate) / rate, flagged).sum()

    results = [
        monitor_of(reference, inputs=inputs, cost_fn=(1 - rate) / rate).update(stream)
        for inputs in ("none", "auto")
    ]
    scores = results[0].calibrated
    flags = [each.corrected > rate for each in results]
    if known:
        flags.append(scores / (1 - scores) * known / (1 - known) > (rate / (1 - rate)) ** 2)
    return np.array([paid(each) for each in flags]) / paid(scores > rate)


def informed_correction(options):
    """The streams of `inputs.moved_inputs` with their inputs logged; then true label shift."""
    for name, model in MODELS.items():
        ratios = []
        for logs in moved_logs(model, options.seed):
            reference, *streams = (_frame(model, *log) for log in logs)
            ratios += [_costs(reference, stream) for stream in streams]
        for logged, costs in zip(("without", "with"), np.transpose(ratios), strict=True):
            figure = (
                f"{costs.mean():.3f}; {costs.max():.3f}; {(costs > 1.02).sum()} of {len(costs)}"
            )
            row(f"Moved inputs, {name}, {logged} them: mean cost; worst; over 1.02", figure)
    for separation in (0.8, 1.2):
        rng, ratios = np.random.default_rng(options.seed), []

        def sample(rows, rate, separation=separation, rng=rng):
            labels = (rng.random(rows) < rate).astype(int)
            return rng.normal(np.outer(labels, [0.7, 0.5, 0.4, 0.3, 0]) * separation), labels

        for rate, _ in product((0.03, 0.2, 0.3), range(options.deals)):
            model = LogisticRegression().fit(*sample(6000, 0.1))
            logs = (_frame(model, *sample(*each)) for each in ((20_000, 0.1), (40_000, rate)))
            ratios.append(_costs(*logs, rate))
        without, logged, best = 1 - np.mean(ratios, axis=0)
        row(
            f"Label shift, separation {separation}: gain kept without inputs; with",
            f"{without / best:.0%}; {logged / best:.0%}",
        )
