"""``make broker`` serves on the port asked for, beside another broker, and leaves nothing."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.broker import free_port
from tests.support.kafka import Topics


def test_it_serves_until_terminated_and_cleans_up(broker, tmp_path):
    port = free_port()
    command = [sys.executable, "-S", "-m", "tests.support.broker", "--port", str(port)]
    options = {"cwd": Path(__file__).parents[1], "env": os.environ | {"TMPDIR": str(tmp_path)}}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            assert f"ready on 127.0.0.1:{port}" in process.stdout.readline()
            Topics(f"127.0.0.1:{port}").create("only-here")
            assert Topics(broker.address).partitions("only-here") == 0
            clash = subprocess.run(command, capture_output=True, text=True, **options)
            assert (clash.returncode, "cannot listen" in clash.stderr) == (1, True)
        finally:
            process.terminate()
    assert process.returncode == 0
    assert list(tmp_path.iterdir()) == []
