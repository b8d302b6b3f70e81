"""The ml2 command's own flags, and the manual's list of commands."""

import re
from importlib.metadata import version

import pytest

from ml2core.cli.main import main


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
