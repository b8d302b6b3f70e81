"""A dnsmasq in a namespace. It outlives the agent, which finds it again by its command line."""

import contextlib
import os
import select
import signal
from collections.abc import Sequence
from pathlib import Path

from ml2core.api.commands import Commands

_EXIT_MILLISECONDS = 5000


class DnsmasqProcess:
    def __init__(self, commands: Commands, folder: Path) -> None:
        self._commands = commands
        self._pid_file = folder / "pid"
        self._pid_option = f"--pid-file={self._pid_file}"

    def pid_with(self, arguments: Sequence[str]) -> int | None:
        """None unless it is running with just these arguments."""
        with contextlib.suppress(OSError, ValueError):
            pid = int(self._pid_file.read_text())
            if _command_line(pid)[1:] == [self._pid_option, *arguments]:
                return pid
        return None

    def start(self, arguments: Sequence[str]) -> None:
        self._commands.run("dnsmasq", self._pid_option, *arguments)

    def stop(self) -> None:
        """The pid file may be lost, and does not name the children that answer over TCP."""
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
        words = _command_line(pid)
        return self._pid_option in words and words[0].endswith("dnsmasq")


def _command_line(pid: int) -> list[str]:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")[:-1]
    except OSError:
        return []
