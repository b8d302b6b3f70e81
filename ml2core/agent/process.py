"""A daemon in a namespace. It keeps running when the agent stops, and the agent finds it again by
its command line.
"""

import contextlib
import os
import select
import signal
from pathlib import Path

_EXIT_MILLISECONDS = 5000


class Process:
    def __init__(self, program: str, pid_file: Path, mark: str) -> None:
        """`mark` is an argument that no other process of the program has."""
        self._program, self._pid_file, self._mark = program, pid_file, mark

    def pid(self) -> int | None:
        """None unless it is running."""
        with contextlib.suppress(OSError, ValueError):
            if self._is_ours(pid := int(self._pid_file.read_text())):
                return pid
        return None

    def stop(self) -> None:
        """The pid file may be lost, and does not name the process's children."""
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            if self._is_ours(pid):
                with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(pid)) as held:
                    if self._is_ours(pid):
                        signal.pidfd_send_signal(held.fileno(), signal.SIGKILL)
                        exited = select.poll()
                        exited.register(held, select.POLLIN)
                        exited.poll(_EXIT_MILLISECONDS)
        self._pid_file.unlink(missing_ok=True)

    @property
    def was_started(self) -> bool:
        return self._pid_file.exists()

    def _is_ours(self, pid: int) -> bool:
        words = command_line(pid)
        return self._mark in words and words[0].endswith(self._program)


def command_line(pid: int) -> list[str]:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
    except OSError:
        return []
