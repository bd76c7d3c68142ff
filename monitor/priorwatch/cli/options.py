"""The flags of ``settings.flags``. A flag's ``dest`` is its dotted configuration key."""

from argparse import ArgumentParser, Namespace
from typing import Any

from priorwatch.config import Config, load_config
from priorwatch.settings.flags import PERIODS, REFERENCE, SPAN, TITLES, Flags

_TOP_LEVEL = {key for _, key, _, _ in (*REFERENCE, *SPAN, *PERIODS)}


def add_options(parser: ArgumentParser, *groups: Flags) -> None:
    """Add ``--config`` and the given groups of flags."""
    parser.add_argument("--config", metavar="FILE", help="settings in TOML; flags win over them")
    for flags in groups:
        group = parser.add_argument_group(TITLES.get(flags, "settings"))
        for flag, key, placeholder, text in flags:
            if placeholder is None:
                group.add_argument(flag, dest=key, action="store_true", default=None, help=text)
            else:
                group.add_argument(flag, dest=key, metavar=placeholder, help=text)


def add_logs(parser: ArgumentParser) -> None:
    """Add the files to read, as ``args.logs``."""
    parser.add_argument(
        "logs",
        nargs="+",
        metavar="LOG",
        help="CSV, JSON Lines or Parquet: files, folders or patterns, or - for standard input",
    )


def input_files(config: Config, args: Namespace) -> list[str]:
    """Every file that the settings point to, so that no output replaces one."""
    from priorwatch.runtime.loading import named_files

    return named_files(config) + [args.config] * bool(args.config)


def config_from(args: Namespace) -> Config:
    """Load ``--config`` with every flag that was given laid over it."""
    overrides: dict[str, Any] = {}
    for key, value in vars(args).items():
        if value is not None and ("." in key or key in _TOP_LEVEL):
            *tables, name = key.split(".")
            table = overrides
            for part in tables:
                table = table.setdefault(part, {})
            table[name] = value
    return load_config(args.config, overrides)
