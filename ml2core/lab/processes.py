"""Start the lab's daemons, and find them again from another process."""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from .layout import LabError, Site

_T = TypeVar("_T")
_MARK = "ML2_LAB"


def wait_for(probe: Callable[[], _T | None], failure: str, seconds: float = 120) -> _T:
    """Return the first result of `probe` that is true."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise LabError(f"after {seconds:g} s, {failure}")
        time.sleep(0.1)
    return result


def mark(site: Site) -> dict[str, str]:
    """A variable that all of a lab's processes inherit, whatever namespace they end up in."""
    # A process that sets its title would otherwise overwrite its environment.
    return {_MARK: site.id, "SPT_NOENV": "1"}


def marked(site: Site) -> set[int]:
    wanted = f"{_MARK}={site.id}".encode()
    found = set()
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if wanted in (path / "environ").read_bytes().split(b"\0"):
                found.add(int(path.name))
    return found


def send(pids: Iterable[int], signal_number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal_number)


def birth(pid: int) -> str | None:
    """When a live process started, which tells it from a later one with the same pid."""
    fields = _stat(pid)
    return fields[19].decode() if _is_alive(fields) else None


def _has_members(group: int) -> bool:
    everyone = (_stat(int(name)) for name in os.listdir("/proc") if name.isdecimal())
    return any(_is_alive(fields) and int(fields[2]) == group for fields in everyone)


def _is_alive(stat: list[bytes]) -> bool:
    """A process shows as a zombie once its main thread ends, while others still hold its ports."""
    return bool(stat) and (stat[0] != b"Z" or int(stat[17]) > 1)


def _stat(pid: int) -> list[bytes]:
    """What follows the name in /proc/PID/stat, beginning with the state."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


@dataclass(frozen=True)
class Daemon:
    """A process that keeps running after the command that starts it has exited."""

    site: Site
    machine: str
    name: str

    @property
    def log(self) -> Path:
        return self.site.folder(self.machine) / f"{self.name}.log"

    @property
    def pid(self) -> int | None:
        """None unless it is running."""
        try:
            pid, born = self._record.read_text().split()
        except (OSError, ValueError):
            return None
        return int(pid) if birth(int(pid)) == born else None

    @property
    def state(self) -> str:
        """One of "up", "frozen" (by SIGSTOP) and "stopped"."""
        if not (pid := self.pid):
            return "stopped"
        return "frozen" if _stat(pid)[:1] == [b"T"] else "up"

    @property
    def _record(self) -> Path:
        return self.log.with_suffix(".process")

    def start(
        self,
        words: Sequence[object],
        environment: Mapping[str, str] | None = None,
        listener: socket.socket | None = None,
    ) -> None:
        """`listener` is handed over as systemd would do it."""
        argv = [str(word) for word in words]
        files: list[tuple[object, ...]] = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        if listener:
            files.append((os.POSIX_SPAWN_DUP2, listener.fileno(), 3))
            argv = ["sh", "-c", 'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@"', "sh", *argv]
        # The caller's settings for other clouds, switches and brokers are not the lab's.
        foreign = ("OS_", "OVS_", "OVN_", "RABBITMQ_", "ERL_", "NOTIFY_SOCKET")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        variables = {**inherited, **(environment or {}), **mark(self.site)}
        pid = os.posix_spawnp(argv[0], argv, variables, file_actions=files, setsid=True)
        self._record.write_text(f"{pid} {birth(pid)}")

    def stop(self, signal_number: int = signal.SIGTERM) -> None:
        """Signal its process group, and wait until all of that has ended."""
        if pid := self.pid:
            send([-pid], signal_number)
            # A frozen process would not act on it.
            send([-pid], signal.SIGCONT)
            wait_for(lambda: not _has_members(pid), f"{self} has not stopped")

    def last_words(self) -> str:
        said = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        return "\n  ".join([f"{self.log} ends:", *said[-8:]])

    def check(self) -> None:
        if not self.pid:
            raise LabError(f"{self} has stopped. {self.last_words()}")

    def wait_for(self, probe: Callable[[], object]) -> None:
        """Wait until `probe` finds it ready, but not beyond its death."""

        def ready() -> object:
            self.check()
            return probe()

        wait_for(ready, f"{self} is not ready; see {self.log}")

    def __str__(self) -> str:
        return f"{self.name} on {self.machine}"
