"""A dnsmasq in a namespace."""

from collections.abc import Sequence
from pathlib import Path

from ml2core.api.commands import Commands

from .process import Process, command_line


class DnsmasqProcess(Process):
    def __init__(self, commands: Commands, folder: Path) -> None:
        super().__init__("dnsmasq", folder / "pid", mark=f"--pid-file={folder / 'pid'}")
        self._commands = commands

    def pid_with(self, arguments: Sequence[str]) -> int | None:
        """None unless it is running with just these arguments."""
        pid = self.pid()
        return pid if pid and command_line(pid)[1:] == [self._mark, *arguments] else None

    def start(self, arguments: Sequence[str]) -> None:
        self._commands.run("dnsmasq", self._mark, *arguments)
