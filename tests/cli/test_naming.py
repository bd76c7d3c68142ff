"""What a flag names is used, however it is handed over, or else refused."""

import gzip
import json
import os
import threading

import pytest

from tests.support.cli import priorwatch
from tests.support.deployment import write_baseline


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("replay log.csv --out out", "--segment"),
        ("fit log.csv", "--segment"),
        ("evaluate log.csv", "--model"),
        ("estimate log.csv --out out", "--reference"),
        ("run", "--follow"),
        ("policy freeze", "--segment"),
    ],
)
def test_a_flag_that_names_two_things_drops_neither_in_silence(command, flag):
    run = priorwatch(*command.split(), flag, "country", flag, "device", status=2)

    assert f"{flag} is given twice, as country and device" in run.err


SPELLINGS = {
    "plain": bytes,
    "gzipped": gzip.compress,
    "sorted": lambda data: json.dumps(json.loads(data), sort_keys=True, indent=2).encode(),
    "with a byte order mark": lambda data: data.decode().encode("utf-8-sig"),
    "from PowerShell": lambda data: data.decode().encode("utf-16"),
}


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return write_baseline(tmp_path_factory.mktemp("reference") / "baseline.json")


def handed_over(path, data, piped):
    if piped:
        os.mkfifo(path)
        threading.Thread(target=path.write_bytes, args=(data,), daemon=True).start()
    else:
        path.write_bytes(data)
    return path


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_baseline_is_the_same_however_it_arrives(tmp_path, baseline, spelling, piped):
    path = handed_over(tmp_path / "given", SPELLINGS[spelling](baseline.read_bytes()), piped)

    assert priorwatch("check", "--reference", path) == priorwatch("check", "--reference", baseline)


def test_a_piped_reference_that_is_a_log_is_still_read_whole(tmp_path):
    rows = [{"content": {}, "score": 0.2 + 0.5 * (n % 2), "label": n % 2} for n in range(900)]
    path = handed_over(tmp_path / "given", "\n".join(map(json.dumps, rows)).encode(), piped=True)

    assert "900" in priorwatch("check", "--reference", path).out
