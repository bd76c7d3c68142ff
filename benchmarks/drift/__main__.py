"""The statistical benchmark, at default settings: `python -m benchmarks.drift --help`."""

import argparse
from pathlib import Path

from benchmarks.drift import (
    causes,
    detection,
    dirichlet,
    inputs,
    labels,
    real,
    segments,
    tracking,
    traffic,
)
from benchmarks.drift.ablation import WITHOUT

SIMULATED = (
    detection.stable,
    detection.budget,
    detection.delay,
    detection.sudden_faults,
    detection.promises,
    tracking.tracking,
    tracking.intervals,
    inputs.moved_inputs,
    inputs.many_classes,
    inputs.weak_gain,
    inputs.hiding,
    segments.segments,
    traffic.bursts,
    causes.one_country,
    causes.informed_correction,
    labels.runaway,
    labels.audit_width,
)
REAL = (
    traffic.quiet_and_loud,
    traffic.under_faults,
    traffic.rates,
    causes.broken_inputs,
    causes.quiet_inputs,
    causes.shifted_mix,
    labels.label_costs,
    labels.labelled_rates,
    labels.audit_coverage,
    real.pure_shift,
    real.real_shift,
    dirichlet.dirichlet,
)


def main():
    parts = {part.__name__: part for part in (*SIMULATED, *REAL, labels.waiting_memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(parts)}")
    parser.add_argument(
        "--data", type=Path, help="folder of the real sets; without it they are left out"
    )
    parser.add_argument("--peers", help="a Python that has the peers in requirements.txt")
    parser.add_argument(
        "--others",
        type=Path,
        default=Path("build/other-streams"),
        help="where the 40 other streams are kept, once the peers have made them",
    )
    parser.add_argument("--deals", type=int, default=3, help="of each set into normal traffic")
    parser.add_argument("--verbose", action="store_true", help="a line for each stream")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--streams", type=int, default=100, help="stable streams")
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--without", choices=WITHOUT, help="a mechanism to switch off")
    options = parser.parse_args()
    if options.without:
        WITHOUT[options.without].start()
    for part in (
        map(parts.get, options.parts)
        if options.parts
        else SIMULATED + (REAL if options.data else ())
    ):
        part(options)


if __name__ == "__main__":
    main()
