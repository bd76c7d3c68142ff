"""What priorwatch is timed against: ``peers.py NAME ARGUMENTS``."""

import sys
import time

WINDOW = 5000


def _watch(scores):
    from river.drift import ADWIN

    detector, alarms = ADWIN(), 0
    for score in scores.tolist():
        detector.update(score)
        alarms += detector.drift_detected
    print(alarms, "alarms")


def adwin(stream):
    """Loads the scores alone, and loops."""
    import pyarrow.parquet as pq

    _watch(pq.ParquetFile(stream).read(["score"], use_threads=False)["score"].to_numpy())


def copy(stream):
    """Reads a file with pyarrow and writes it as Parquet."""
    from importlib import import_module

    import pyarrow.parquet as pq

    kind = stream.rpartition(".")[2].removesuffix("l")
    read = getattr(import_module(f"pyarrow.{kind}"), f"read_{kind}", pq.read_table)
    pq.write_table(read(stream), "copy.parquet")


def quapy_adwin(stream, reference):
    """Calibrates, corrects each window by QuaPy's EM, decides, detects and writes."""
    import numpy as np
    import pandas as pd
    from quapy.method.aggregative import EMQ
    from scipy.special import logit
    from sklearn.linear_model import LogisticRegression

    known, log = pd.read_parquet(reference), pd.read_parquet(stream)

    def logits(frame):
        return logit(frame[["score"]].to_numpy().clip(1e-12, 1 - 1e-12))

    calibrated = LogisticRegression().fit(logits(known), known.label).predict_proba(logits(log))
    prior = np.bincount(known.label) / len(known)
    windows = np.split(calibrated, range(WINDOW, len(log), WINDOW))
    corrected = np.concatenate([EMQ.EM(prior, window)[1][:, 1] for window in windows])
    _watch(log.score)
    log = log.assign(calibrated=calibrated[:, 1], corrected=corrected, decision=corrected >= 1 / 11)
    log.to_parquet("copy.parquet")


def nannyml(stream, reference):
    """One drift test on the scores, and CBPE's estimates of the four figures that replay gives."""
    import nannyml as nml
    import pandas as pd

    known, log = (pd.read_parquet(path, columns=["score", "label"]) for path in (reference, stream))
    for frame in (known, log):
        frame["decision"] = (frame.score >= 1 / 11).astype(int)
    log = log.drop(columns="label")
    drift = nml.UnivariateDriftCalculator(["score"], chunk_size=WINDOW)
    cbpe = nml.CBPE(
        metrics=["precision", "recall", "f1", "business_value"],
        business_value_matrix=[[0, -1], [-10, 0]],
        y_pred_proba="score",
        y_pred="decision",
        y_true="label",
        problem_type="classification_binary",
        chunk_size=WINDOW,
    )
    print(
        drift.fit(known).calculate(log).to_df().shape, cbpe.fit(known).estimate(log).to_df().shape
    )


def quapy_estimate(stream, reference):
    """Calibrates by bias-corrected temperature scaling, corrects by one EM, and writes."""
    import pandas as pd
    from quapy.method.aggregative import EMQ
    from sklearn.dummy import DummyClassifier

    known, log = pd.read_parquet(reference), pd.read_parquet(stream)
    before, now = (each.filter(like="p_").to_numpy().clip(1e-15) for each in (known, log))
    labels = known.label.to_numpy()
    quantifier = EMQ.EMQ_BCTS(DummyClassifier().fit(before, labels), False, val_split=None)
    quantifier.aggregation_fit(before, labels)
    _, corrected = EMQ.EM(quantifier.train_prevalence, quantifier.calibration_function(now))
    log["decision"] = corrected.argmax(axis=1)
    log.join(pd.DataFrame(corrected).add_prefix("corrected_")).to_parquet("copy.parquet")


def quapy_em(problem):
    """Prints the CPU seconds of the loosest EM that comes within 0.01 of a log-likelihood."""
    import numpy as np
    from quapy.method.aggregative import EMQ

    given = np.load(problem)
    scores, prior = given["scores"], given["prior"]
    for epsilon in 10.0 ** -np.arange(4, 12, 0.5):
        start = time.process_time()
        found, _ = EMQ.EM(prior, scores, epsilon)
        seconds = time.process_time() - start
        if np.log(scores @ (found / prior)).sum() > given["log_likelihood"] - 0.01:
            return print(seconds)
    raise SystemExit("QuaPy's EM did not reach the likelihood")


def json_adwin(stream):
    """Prints the CPU seconds taken to parse each line, detect, and write it again."""
    import json

    from river.drift import ADWIN

    detector, start = ADWIN(), time.process_time()
    with open(stream) as lines, open("copy.jsonl", "w") as out:
        for event in map(json.loads, lines):
            detector.update(event["score"])
            out.write(json.dumps(event | {"drift": detector.drift_detected}) + "\n")
    print(time.process_time() - start)


def sklearn_metrics(stream):
    """The usual figures of a two-class model, from scikit-learn."""
    import pandas as pd
    from sklearn import metrics

    log = pd.read_parquet(stream, columns=["score", "label"])
    for name in ("roc_auc_score", "average_precision_score", "log_loss", "brier_score_loss"):
        print(getattr(metrics, name)(log.label, log.score))
    print(metrics.precision_recall_fscore_support(log.label, log.score >= 0.5))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
