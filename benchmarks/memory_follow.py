"""The followed-file daemon's memory: ``python -m benchmarks.memory_follow``. Linux only.

First one model whose base rate keeps swinging between 2% and 6%, then many models that shift
together. In both, the only hook always fails, metrics are scraped, and the files are rotated.
"""

import argparse
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.memory import DEAD_HOOK, ROUND, megabytes
from priorwatch.engine.reference.baseline import dump_baselines
from priorwatch.engine.reference.fitting import fit_baselines
from priorwatch.engine.rows.events import Coded, Events
from tests.support.deployment import PRIOR, predictions, scores_for, write_baseline
from tests.support.following import Following

COLUMNS = ("events", "resident MB", "peak MB", "checkpoint MB", "alerts waiting", "CPU s")


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / 100


def measure(folder, baseline, rounds, shown_every):
    """Feed each round of lines as a new file, and print the daemon's size."""
    print("| " + " | ".join(COLUMNS) + " |\n" + "| --- " * len(COLUMNS) + "|")
    with Following(folder, baseline, settings=DEAD_HOOK) as daemon:
        process, sent = daemon.start().process, 0
        for number, lines in enumerate(rounds, 1):
            daemon.path.unlink()
            daemon.write(lines)
            sent += len(lines)
            while (daemon.metric("events_total") or 0) < sent:
                assert process.poll() is None, daemon.log.read_text()
                time.sleep(2)
            (daemon.out / "corrected.jsonl").unlink(missing_ok=True)
            if number % shown_every == 0:
                stored = (daemon.out / "state" / "checkpoint").stat().st_size / 2**20
                print(
                    f"| {sent:,} | {megabytes(process)} | {megabytes(process, 'VmHWM')} "
                    f"| {stored:.1f} | {daemon.metric('hook_pending'):.0f} "
                    f"| {cpu_seconds(process):.0f} |",
                    flush=True,
                )
        time.sleep(15)
        busy = cpu_seconds(process)
        time.sleep(30)
        print(f"\nIdle: {(cpu_seconds(process) - busy) / 30:.1%} of a core\n", flush=True)
        daemon.stop()


def one_model(folder, events):
    priors, count = np.repeat([PRIOR, 0.06], ROUND // 2), events // ROUND
    rounds = (list(predictions(scores_for(priors, n)[0], n * ROUND)) for n in range(count))
    measure(folder, write_baseline(folder / "baseline.json"), rounds, max(1, count // 10))


def many_models(folder, models, reference_rows):
    names, baselines = [f"model-{number}" for number in range(models)], {}
    for seed, name in enumerate(names):
        scores, labels = scores_for(np.full(reference_rows, 0.1), seed, 0.1)
        reference = Events(score=scores, label=Coded(labels, ["0", "1"]))
        baselines[name] = fit_baselines(reference)["default"]
    (folder / "baselines.json").write_bytes(dump_baselines(baselines))

    def lines(number, prior):
        scores, _ = scores_for(np.full(1000 * models, prior), models + number, 0.1)
        rows = enumerate(scores.tolist())
        return [msgspec.json.encode({"model": names[n % models], "score": s}) for n, s in rows]

    rounds = (lines(number, prior) for number, prior in enumerate([0.1, 0.1, 0.3, 0.3]))
    measure(folder, folder / "baselines.json", rounds, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000, help="of the one model; 0 skips")
    parser.add_argument("--models", type=int, default=1000, help="0 skips")
    parser.add_argument("--reference-rows", type=int, default=20_000, help="of each of the many")
    args = parser.parse_args()
    if args.events:
        with tempfile.TemporaryDirectory() as folder:
            one_model(Path(folder), args.events)
    if args.models:
        with tempfile.TemporaryDirectory() as folder:
            many_models(Path(folder), args.models, args.reference_rows)


if __name__ == "__main__":
    main()
