"""Time each feature through each interface, with its peer in the same run.

python -m benchmarks.speed [--peers PYTHON] [PART ...]
"""

import argparse
import os
import platform
import tempfile
from importlib import import_module

from benchmarks.speed.commands import warm_up
from benchmarks.speed.measuring import HEADER, Bench

# Whole processes come first, while this one is still small.
MODULES = {
    "commands": ("start", "replay", "shapes", "inputs", "growth", "batch", "limits"),
    "library": ("em", "library", "wrappers"),
    "fleet": ("capacity",),
    "services": ("follow", "client", "throughput", "kafka"),
}
PARTS = {part: module for module, parts in MODULES.items() for part in parts}
# Idle BLAS threads spin, which would count against the peers: priorwatch turns them off itself.
ENVIRONMENT = {"DO_NOT_TRACK": "1", "NML_DISABLE_USAGE_LOGGING": "1", "OPENBLAS_NUM_THREADS": "1"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    add("--peers", metavar="PYTHON", type=os.path.abspath, help="has benchmarks/requirements.txt")
    add("--repeats", type=int, default=3, help="of each command (default: %(default)s)")
    add("--seed", type=int, default=1, help="of the simulated logs (default: %(default)s)")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no part is called {min(unknown)!r}")
    os.environ.update(ENVIRONMENT)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, {platform.machine()}.")
    if not args.peers:
        print("Without --peers, QuaPy, NannyML and Quix Streams are left out.")
    print(f"\n{HEADER}", flush=True)
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(folder, args.peers, args.repeats, args.seed)
        warm_up(bench)
        for part, module in PARTS.items():
            if part in (args.parts or PARTS):
                for row in getattr(import_module(f"benchmarks.speed.{module}"), part)(bench):
                    print(row, flush=True)
                    missed += row.missed
    print(f"\nTargets missed: {missed}.")


if __name__ == "__main__":
    main()
