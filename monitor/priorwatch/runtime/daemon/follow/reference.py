"""A followed file's first part as its reference."""

import re
from functools import partial
from pathlib import Path

from priorwatch.config import Config
from priorwatch.engine.reference.baseline import dump_baselines
from priorwatch.runtime.loading import own_baselines
from priorwatch.runtime.reading.columns import Decoder
from priorwatch.runtime.reading.logfile import read_logs
from priorwatch.runtime.reading.span import Span
from priorwatch_connectors.files.staging import staged


def with_own_reference(config: Config, log: Path, out: Path) -> Config:
    """Fit the rows before ``reference_until`` once, and keep the baseline: the log may rotate."""
    if config.reference_until is None:
        return config
    name = f"baseline-until-{re.sub(r'[^0-9A-Za-z+-]', '_', str(config.reference_until))}.json"
    if not (out / name).exists():
        source = partial(read_logs, [str(log)])
        # Unless the log has passed that point, the reference would depend on when this ran.
        next(Span(config, ["reference_until"], []).select(source(Decoder(config.input), ())))
        with staged(out, [name]) as folder:
            (folder / name).write_bytes(dump_baselines(own_baselines(config, source) or {}))
    return config.model_copy(update={"reference": str(out / name)})
