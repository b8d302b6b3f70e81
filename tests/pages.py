"""Run the examples of a page of the manual."""

import contextlib
import os
import re
import signal
import subprocess


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)


def run_examples(page, folder, port, environment, prelude=""):
    """Runs the sh blocks with `port` for 9696, and checks the text blocks; ... is anything."""
    commands, path = prelude + "".join(blocks(page, "sh")), folder / "output"
    with path.open("w") as log:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", commands.replace("9696", str(port))],
            cwd=folder,
            env=os.environ | environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        assert shell.wait() == 0, path.read_text()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    output = path.read_text()
    for line in "".join(blocks(page, "text")).splitlines():
        assert re.search(".*".join(map(re.escape, line.strip().split("..."))), output), output
    return output
