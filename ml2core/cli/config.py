"""ml2 config check|sample"""

import argparse
import dataclasses

from .command import Subparsers, add_command, add_group, print_json, printable


def add_commands(commands: Subparsers) -> None:
    group = add_group(commands, "config", "Check ini files, or print a sample.")
    add_command(group, "check", check, table=True)
    add_command(group, "sample", sample)


def check(args: argparse.Namespace) -> int:
    """Report bad, misspelt and ignored settings. It connects to nothing and writes nothing."""
    from oslo_config import cfg

    from ml2core import config, server

    report = config.check(args.sources, cfg.CONF, server.check)
    if args.json:
        print_json({"valid": not report.errors, **dataclasses.asdict(report)})
    else:
        # The worst comes last, where the eye falls.
        for label, lines in (
            ("ignored", report.ignored),
            ("unchecked", report.unchecked),
            ("warning", report.warnings),
            ("error", report.errors),
        ):
            for line in lines:
                print(f"{label}: {printable(line)}")
        verdict = "is not valid" if report.errors else "is valid"
        warnings = " Read the warnings above." if report.warnings else ""
        print(f"The configuration {verdict}.{warnings}")
    return 1 if report.errors else 0


def sample(args: argparse.Namespace) -> None:
    """Print an ini file with every option, those of installed drivers included."""
    from ml2core import config

    print(config.sample(), end="")
