"""NannyML's and Evidently's answers, at their defaults. Runs in the peers' environment.

Both look at chunks of 1,000 rows, or of a tenth of a small reference. A chunk in alarm counts all
its rows, a run of them is one incident, and each is told as it ends.
"""

import os
import pickle
import sys
from pathlib import Path

os.environ |= {
    "NML_DISABLE_USAGE_LOGGING": "1",
    "DO_NOT_TRACK": "1",
    "EVIDENTLY_DISABLE_TELEMETRY": "1",
}

import nannyml
import numpy as np
import pandas as pd
from evidently.legacy.calculations.stattests import get_stattest
from evidently.legacy.core import ColumnType


def summed(alarms, size):
    alarms = np.asarray(alarms, bool)
    starts = np.diff(alarms.astype(int), prepend=0) > 0
    return float(alarms.mean()), int(starts.sum()), (size * (1 + np.flatnonzero(alarms))).tolist()


def drift(reference, streams):
    size, known = min(1000, len(reference) // 10), pd.Series(reference)
    calculator = nannyml.UnivariateDriftCalculator(
        ["score"], treat_as_numerical=["score"], chunker=nannyml.SizeBasedChunker(size, "drop")
    ).fit(known.to_frame("score"))
    answers = {"NannyML": [], "Evidently": []}
    for stream in map(pd.Series, streams):
        calculator.result = calculator.result.filter(period="reference")
        found = calculator.calculate(stream.to_frame("score")).filter(period="analysis").to_df()
        answers["NannyML"].append(summed(found["score", "jensen_shannon", "alert"], size))
        chunks = [stream[start : start + size] for start in range(0, len(stream) - size + 1, size)]
        test = get_stattest(known, chunks[0], ColumnType.Numerical, None)
        alarms = [test(known, chunk, ColumnType.Numerical, None).drifted for chunk in chunks]
        answers["Evidently"].append(summed(alarms, size))
    return answers


def inputs(reference, streams, size):
    """Each stream's alarms by chunk and input. A chunk that a peer cannot test counts as one."""
    reference, answers = pd.DataFrame(reference), {"NannyML": [], "Evidently": []}
    numeric = [name for name in reference if reference[name].dtype.kind in "fi"]
    chunker, fitted = nannyml.SizeBasedChunker(size, "drop"), {}

    def nanny(name, column):
        if name not in fitted:
            kind = "treat_as_numerical" if name in numeric else "treat_as_categorical"
            calculator = nannyml.UnivariateDriftCalculator(
                [name], chunker=chunker, **{kind: [name]}
            )
            fitted[name] = calculator.fit(reference[[name]])
        fitted[name].result = fitted[name].result.filter(period="reference")
        found = fitted[name].calculate(column.to_frame()).filter(period="analysis").to_df()
        found = found[name, "jensen_shannon"]
        return (found["alert"].astype(bool) | found["value"].isna()).tolist()

    def evidently(name, chunk):
        kind = ColumnType.Numerical if name in numeric else ColumnType.Categorical
        known, chunk = reference[name].dropna(), chunk.dropna()
        return (
            chunk.empty or get_stattest(known, chunk, kind, None)(known, chunk, kind, None).drifted
        )

    for stream in map(pd.DataFrame, streams):
        stream = stream.astype({name: float for name in numeric if name in stream})
        starts = range(0, len(stream) - size + 1, size)
        answers["NannyML"].append(np.transpose([nanny(*each) for each in stream.items()]).tolist())
        answers["Evidently"].append(
            [[bool(evidently(n, c[at : at + size])) for n, c in stream.items()] for at in starts]
        )
    return answers


def cbpe(reference, stream):
    estimator = nannyml.CBPE(
        ["precision", "recall"],
        y_pred="flag",
        y_pred_proba="p",
        y_true="y",
        problem_type="classification_binary",
        chunker=nannyml.SizeBasedChunker(stream.pop("rows"), "keep"),
    ).fit(pd.DataFrame(reference))
    found = estimator.estimate(pd.DataFrame(stream)).filter(period="analysis").to_df()
    return {name: found[name, "value"].tolist() for name in ("precision", "recall")}


path = Path(sys.argv[1])
jobs = pickle.loads(path.read_bytes())
path.write_bytes(
    pickle.dumps(
        [{"drift": drift, "cbpe": cbpe, "inputs": inputs}[kind](*job) for kind, *job in jobs]
    )
)
