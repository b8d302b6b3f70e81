"""ml2 policy"""

import argparse

from .command import Subparsers, add_command, add_group, build_server


def add_commands(commands: Subparsers) -> None:
    add_command(add_group(commands, "policy", "Work with the API's policy."), "sample", sample)


def sample(args: argparse.Namespace) -> None:
    """Print a policy.yaml with the default rules of the configured resources and extensions."""
    from ml2core.access import defaults

    print(defaults.sample(build_server(args).plugin))
