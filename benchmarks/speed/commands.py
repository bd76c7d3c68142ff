"""The command line, as whole processes. Each part yields rows of the table."""

import sys
from importlib.util import find_spec

from benchmarks.speed.measuring import PEERS, PRIORWATCH, Row, row

COSTS = ("--cost-fp", "1", "--cost-fn", "10")
LATE = (*COSTS, "--label-delay", "2000")
MILLION = 1_000_000
COPY = "copy to Parquet"
ADWIN = "load and loop ADWIN"


def _command(name, files, *flags):
    stream, reference = files
    return *PRIORWATCH, name, stream, "--reference", reference, "--out", "out", *flags


def _fit(reference):
    return *PRIORWATCH, "fit", reference, "--out", reference.with_name("baseline.json")


def fitted(bench, files):
    stream, reference = files
    bench.run(*_fit(reference))
    return stream, reference.with_name("baseline.json")


def _peer(name, *files, python=sys.executable):
    return python, PEERS, name, *files


def warm_up(bench):
    """Write byte code, as pip does for the peers, and fill the cache of compiled kernels."""
    for package in ("priorwatch", "priorwatch_connectors"):
        folders = find_spec(package).submodule_search_locations
        bench.run(sys.executable, "-m", "compileall", *folders)
    # A weak model needs a kernel more than a strong one.
    files = bench.simulated(10_000, "--separation 1")
    bench.run(*_command("replay", files, *LATE))
    bench.run(*_command("estimate", files))


def start(bench):
    """Start-up, with and without compiled code in the cache."""
    ours, theirs = bench.race((*PRIORWATCH, "--help"), (sys.executable, "-c", "import numpy"))
    yield row("`--help`", ours, "`import numpy`", theirs, 2)
    first = bench.run(*PRIORWATCH, "demo", NUMBA_CACHE_DIR=str(bench.folder / "empty"))
    yield row("`demo`, the first time", first, most=7.7)
    yield row("`demo`", *bench.race((*PRIORWATCH, "demo")))


def replay(bench):
    """Two classes from Parquet, beside the peers."""
    files = bench.simulated(5 * MILLION)
    labelled, stored, theirs = bench.race(
        _command("replay", files, *COSTS),
        _command("replay", fitted(bench, files), *COSTS),
        _peer("adwin", files[0]),
    )
    work = "`replay`, 5 million rows"
    yield row(f"{work}, from a labelled reference", labelled, ADWIN, theirs, 0.9)
    yield row(f"{work}, from a baseline", stored, ADWIN, theirs, 0.9)
    for name, beside, most in (
        ("quapy_adwin", "QuaPy's EM and ADWIN", 0.5),
        ("nannyml", "NannyML's drift and CBPE", 0.1),
    ):
        if bench.peers:
            (theirs,) = bench.race(_peer(name, *files, python=bench.peers))
            yield row(work, labelled, beside, theirs, most)
    files = bench.simulated(10_000)
    ours, theirs = bench.race(_command("replay", files, *COSTS), _peer("adwin", files[0]))
    yield row("`replay`, 10,000 rows", ours, ADWIN, theirs)


def shapes(bench):
    """Other formats and shapes, each from a labelled reference and beside a copy of its file."""
    many = "--prior 0.1 --reference-rows 500000"
    for work, scenario, flags, most in (
        ("2 million rows of CSV", (2 * MILLION, "", "csv"), COSTS, 5),
        ("2 million rows of JSON Lines", (2 * MILLION, "", "jsonl"), COSTS, 5),
        ("1 million rows of 10 classes", (MILLION, "--classes 10"), (), 5),
        ("200,000 rows of 100 classes", (200_000, "--classes 100"), (), 5),
        ("2 million rows with late labels", (2 * MILLION,), LATE, 5),
        ("5 million rows with late labels", (5 * MILLION,), LATE, 5),
        ("2 million rows in 1,000 segments", (2 * MILLION, f"--segments 1000 {many}"), COSTS, 5),
    ):
        files = bench.simulated(*scenario)
        ours, theirs = bench.race(_command("replay", files, *flags), _peer("copy", files[0]))
        yield row(f"`replay`, {work}", ours, COPY, theirs, most)


def wide(bench, rows, count):
    """A stream and its reference, with so many inputs."""
    files = bench.simulated.__wrapped__(rows)
    bench.run(sys.executable, PEERS.with_name("widen.py"), count, *files)
    return files


def inputs(bench):
    """Wide logs, with their inputs watched and not."""
    files, work = wide(bench, 2 * MILLION, 20), "`replay`, 2 million rows with 20 inputs"
    watched, unwatched, copy = bench.race(
        _command("replay", files, *COSTS),
        _command("replay", files, *COSTS, "--inputs", "none"),
        _peer("copy", files[0]),
    )
    yield row(work, watched, COPY, copy, 2)
    yield row(work, watched, "with `--inputs none`", unwatched)
    many, few = bench.race(
        *(_command("replay", wide(bench, MILLION // 2, n), *COSTS) for n in (60, 6))
    )
    yield row("`replay`, 500,000 rows with 60 inputs", many, "6 inputs", few, 11)


def growth(bench):
    """Ten times the rows, and the models."""
    sizes = (bench.simulated(rows * MILLION) for rows in (20, 2))
    large, small = bench.race(*(_command("replay", files, *COSTS) for files in sizes))
    work, beside = "`replay`, 20 million rows", "2 million rows"
    yield Row(work, large.seconds, "s", beside, small.seconds, 11)
    yield Row(f"{work}, peak memory", large.megabytes, "MB", beside, small.megabytes, 1.3)
    yield Row(f"{work}, peak memory", large.megabytes, "MB", most=500)
    flags = "--models {0} --prior 0.1 --reference-rows {1}"
    fleets = (bench.simulated(500 * n, flags.format(n, 500 * n)) for n in (1000, 100))
    large, small = bench.race(*(_command("replay", files) for files in fleets))
    yield Row("`replay`, 1,000 models", large.seconds, "s", "100 models", small.seconds, 11)


def batch(bench):
    """``fit``, ``estimate`` and ``evaluate``."""
    small, large = bench.simulated(10_000), bench.simulated(5 * MILLION)
    many = bench.simulated(100_000, "--classes 100 --reference-rows 10000")
    for work, files in (("10,000 rows", small), ("5 million rows", large)):
        fit, estimate, copy, evaluate, metrics = bench.race(
            _fit(files[0]),
            _command("estimate", files, *COSTS),
            _peer("copy", files[0]),
            (*PRIORWATCH, "evaluate", files[0]),
            _peer("sklearn_metrics", files[0]),
        )
        yield row(f"`fit`, {work}", fit, COPY, copy)
        yield row(f"`estimate`, {work}", estimate, COPY, copy)
        yield row(f"`evaluate`, {work}", evaluate, "five of scikit-learn's metrics", metrics)
    work, (ours,) = (
        "`estimate`, 100,000 rows of 100 classes",
        bench.race(_command("estimate", many)),
    )
    if bench.peers:
        (theirs,) = bench.race(_peer("quapy_estimate", *many, python=bench.peers))
        yield row(work, ours, "the same with QuaPy", theirs, 1 / 3)
    else:
        yield row(work, ours)


def limits(bench):
    """The widest inputs, once each."""
    many = "--models 1000 --prior 0.1 --reference-rows 500000"
    for work, scenario, seconds, copies in (
        ("20,000 rows of 1,000 classes", (20_000, "--classes 1000 --reference-rows 20000"), 3.5, 5),
        ("500,000 rows of 1,000 models", (500_000, many), 3, 5),
    ):
        stream, reference = bench.simulated(*scenario)
        copy, baseline = bench.run(*_peer("copy", stream)), reference.with_name("baseline.json")
        yield row(f"`fit`, {work}", bench.run(*_fit(reference)), most=seconds)
        ours = bench.run(*_command("replay", (stream, baseline)))
        yield row(f"`replay`, {work}, from a baseline", ours, COPY, copy, copies)
