"""ml2 completion"""

import argparse

import argcomplete

from .command import Subparsers, add_command


def add_commands(commands: Subparsers) -> None:
    parser = add_command(commands, "completion", completion)
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell to complete in")


def completion(args: argparse.Namespace) -> None:
    """Print the script that makes a shell complete ml2's commands and flags."""
    print(argcomplete.shellcode(["ml2"], shell=args.shell))


def answer_shell(parser: argparse.ArgumentParser) -> None:
    """If that script has started this process, give it the completions and exit."""
    argcomplete.autocomplete(parser, always_complete_options=False)
