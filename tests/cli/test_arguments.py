"""The ml2 command's own flags, and the manual's list of commands."""

import argparse
import re
from importlib.metadata import version

import pytest

from ml2core.cli.main import build_parser, main
from tests.processes import ROOT


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"ml2core {version('ml2core')}\n"


def test_a_shortened_flag_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["drivers", "list", "--js"])
    assert "unrecognized arguments: --js" in capsys.readouterr().err


def test_files_before_the_command_are_read_first(capsys):
    assert main(["--config-file=no-1.ini", "config", "check", "--config-file=no-2.ini"]) == 1
    assert re.findall(r"no-\d", capsys.readouterr().out) == ["no-1", "no-2"]


def commands(parser):
    """Each command's name, with its flags."""
    groups = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    if not groups:
        yield parser.prog, {flag for action in parser._actions for flag in action.option_strings}
    for group in groups:
        for child in group.choices.values():
            yield from commands(child)


def test_the_manual_lists_every_command_with_its_flags():
    listed = {}
    page = (ROOT / "docs/how-to/operations.md").read_text()
    for group, names, rest in re.findall(r"^\| `(ml2 [a-z]+)([a-z0-9 \\|]*)(.*?)` \|", page, re.M):
        for name in names.split("\\|"):
            listed[f"{group} {name.strip()}".strip()] = set(re.findall(r"\B--?[a-z][a-z-]*", rest))
    common = {"-h", "--help", "--config-file", "--config-dir"}
    assert listed == {name: flags - common for name, flags in commands(build_parser())}
