"""``priorwatch policy``: show or overrule what a running daemon applies."""

from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from contextlib import suppress
from pathlib import Path

import msgspec

from priorwatch.cli.options import add_options, config_from
from priorwatch.config import parse_shares
from priorwatch.engine.records import Command, Policy
from priorwatch.errors import InputError
from priorwatch.settings.flags import KAFKA

_ACTIONS = {
    "show": "print the policies in force",
    "freeze": "keep the current policy",
    "pin": "apply the prior given by --prior",
    "rollback": "return to an earlier policy, and keep it",
    "release": "let the daemon decide again",
    "accept": "make the present the normal for alerts, and keep the correction",
}
_SHOWN_CLASSES = 5


def add_arguments(parser: ArgumentParser) -> None:
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.description = "\n  ".join(
        [f"{parser.description}\n", *(f"{name:10}{text}" for name, text in _ACTIONS.items())]
    )
    parser.add_argument("action", choices=_ACTIONS, metavar="ACTION", help="one of the above")
    parser.add_argument("--model", metavar="NAME", help="needed if there are several")
    parser.add_argument("--segment", metavar="NAME", help="default: the whole model")
    parser.add_argument("--prior", metavar="CLASS=SHARE,...", help="for pin, such as fraud=0.05")
    parser.add_argument(
        "--to", type=int, metavar="VERSION", help="for rollback (default: the one before)"
    )
    parser.add_argument("--note", default="", metavar="TEXT", help="kept in the policy's reason")
    parser.add_argument("--out", metavar="DIR", help="the output folder of run --follow")
    parser.add_argument(
        "--wait",
        type=int,
        default=30,
        metavar="SECONDS",
        help="when an unanswered command lapses (default: 30)",
    )
    parser.add_argument("--json", action="store_true", help="print each policy as a line of JSON")
    add_options(parser, KAFKA)


def run(args: Namespace) -> int:
    command = _command(args)
    if args.out is None:
        from priorwatch.runtime.daemon.kafka.control import ask

        policies = ask(config_from(args).kafka, command, args.wait)
    else:
        from priorwatch.runtime.daemon.follow.commands import in_force, submit

        out = Path(args.out)
        policies = in_force(out) if command is None else submit(out, command, args.wait)

    if command is None:
        policies = [
            each
            for each in policies
            if args.model in (None, each.model) and args.segment in (None, each.segment)
        ]
        if not policies:
            raise InputError("no such policy has been issued yet")
    elif not args.json:
        print(f"{args.action}: obeyed")
    for policy in policies:
        print(msgspec.json.encode(policy).decode() if args.json else _described(policy))
    return 0


def _command(args: Namespace) -> Command | None:
    if (args.prior is None) == (args.action == "pin"):
        raise InputError("pin needs --prior, and no other action takes it")
    if args.to is not None and (args.action != "rollback" or not 0 <= args.to < 2**63):
        raise InputError("--to goes with rollback, and is a policy's version")
    if args.action == "show":
        return None
    return Command(
        action=args.action,
        model=args.model,
        segment=args.segment,
        prior=None if args.prior is None else _shares(args.prior),
        version=args.to,
        note=args.note,
    )


def _shares(text: str) -> dict[str, float]:
    """Read shares by class.

    >>> _shares("spam=0.2, other=0.1")
    {'spam': 0.2, 'other': 0.1}
    """
    with suppress(ValueError):
        if isinstance(shares := parse_shares(text), dict):
            return shares
    raise InputError("--prior takes CLASS=SHARE between 0 and 1, such as 1=0.05 or a=20%,b=50%")


def _described(policy: Policy) -> str:
    name = policy.model if policy.segment is None else f"{policy.model}, segment {policy.segment!r}"
    largest = sorted(policy.applied, key=policy.applied.__getitem__, reverse=True)[:_SHOWN_CLASSES]
    shares = ", ".join(f"{each}={policy.applied[each]:.4g}" for each in largest)
    parts = [f"prior {shares}{', ...' if len(policy.applied) > _SHOWN_CLASSES else ''}"]
    if policy.raw_threshold is not None:
        parts.append(f"raw threshold {policy.raw_threshold:.4g}")
    return f"{name}: version {policy.version}; {'; '.join(parts)}; {policy.reason}"
