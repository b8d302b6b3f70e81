"""Press Tab in real shells."""

import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import pytest

STARTS = {
    "bash": (["bash", "--norc", "--noprofile", "-i"], ""),
    "zsh": (["zsh", "-f", "-i"], "autoload -U compinit; compinit -u -D; "),
}


# The first run of tox needs no more than Python, so zsh waits for CI's packages.
@pytest.mark.parametrize("shell", ["bash", pytest.param("zsh", marks=pytest.mark.external)])
def test_tab_completes_commands_flags_choices_and_files(shell, tmp_path):
    (tmp_path / "server.ini").touch()
    command, prelude = STARTS[shell]
    ours, theirs = pty.openpty()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    process = subprocess.Popen(
        command,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        cwd=tmp_path,
        env={"PATH": path, "HOME": str(tmp_path), "TERM": "dumb"},
        start_new_session=True,
    )

    def enter(keys):
        """Returns the line as completed: Ctrl-A puts a command before it that writes it down."""
        os.write(ours, f"{keys}\x01echo > line \x05; echo $((6 * 7))done\n".encode())
        seen = b""
        while b"42done" not in seen:
            assert select.select([ours], [], [], 120)[0], seen
            seen += os.read(ours, 4096)
        return (tmp_path / "line").read_text().strip()

    try:
        # Keys that are typed before the line editor starts would be taken as plain text.
        assert select.select([ours], [], [], 120)[0]
        enter(f'; {prelude}eval "$(ml2 completion {shell})"')
        assert enter("ml2 jou\tli\t--dri\t") == "ml2 journal list --driver"
        assert enter("ml2 completion z\t") == "ml2 completion zsh"
        assert enter("ml2 serve --config-file ser\t") == "ml2 serve --config-file server.ini"
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
