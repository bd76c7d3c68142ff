"""Writes the saved monitor that later releases must go on reading.

Run `python -m tests.api.make_stored` only while its format is unreleased. After that, a change of
layout needs a new format version, and this sample must still load.
"""

from pathlib import Path

from priorwatch import Monitor
from tests.support.library import cut, log

SAMPLE = Path(__file__).parent / "stored" / "monitor-1.priorwatch"
STREAM = log(0.1, (0.1, 500), (0.4, 2500), seed=1)
SAVED_AT = 1501

if __name__ == "__main__":
    monitor = Monitor(
        log(0.1, (0.1, 600)), cost_fn=9, label_delay=100, input={"segment": "country"}
    )
    monitor.update(cut(STREAM, 0, SAVED_AT))
    monitor.save(SAMPLE)
