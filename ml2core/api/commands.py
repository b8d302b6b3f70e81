"""Run the host's networking tools, with no shell."""

import ctypes
import json
import logging
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from .errors import ConfigError
from .workers import ThreadWorker, Worker

__all__ = ["CommandFailed", "Commands"]

LOG = logging.getLogger(__name__)


class CommandFailed(Exception):
    """A tool is missing, timed out or failed. The message includes its output."""


@dataclass(frozen=True)
class Commands:
    """Runs tools in a network namespace, or in the process's own if `namespace` is None."""

    namespace: str | None = None
    #: Variables added to the tools' environment.
    environment: Mapping[str, str] = field(default_factory=dict)
    timeout: float = 30

    def require(self, packages: Mapping[str, str]) -> None:
        """Raise `ConfigError` unless each tool, given with the package that has it, is there."""
        if missing := [f"{t} (package {p})" for t, p in packages.items() if not shutil.which(t)]:
            raise ConfigError(f"these programs are not on PATH; install {', '.join(missing)}")

    def run(self, *words: object, stdin: str = "", ok: Collection[int] = (0,)) -> str:
        """Return the tool's output. `ok` holds the exit statuses that mean success."""
        done = self._run(words, stdin)
        if done.returncode not in ok:
            said = done.stderr.strip() or f"exit status {done.returncode}"
            raise CommandFailed(f"{' '.join(map(str, words))}: {said}")
        return done.stdout

    def json(self, *words: object) -> Any:
        """Return the tool's parsed output; no output is an empty list."""
        return json.loads(self.run(*words).strip() or "[]", strict=False)

    def device_indexes(self) -> dict[str, int]:
        """Each network device's ifindex, by name."""
        if self.namespace is None:
            # Ten times as fast as asking `ip`.
            return {name: index for index, name in socket.if_nameindex()}
        return {link["ifname"]: link["ifindex"] for link in self.json("ip", "-json", "link")}

    def batch(self, tool: str, lines: Sequence[Sequence[object]]) -> dict[int, str]:
        """Give `ip`, `bridge` or `tc` many commands at once, each a sequence of words.

        All are tried. The result has the error of each that failed, by its index in `lines`.
        """
        if not lines:
            return {}
        script = "".join(" ".join(map(_batch_word, line)) + "\n" for line in lines)
        done = self._run((tool, "-force", "-batch", "-"), script)
        errors: dict[int, str] = {}
        said: list[str] = []
        for text in done.stderr.splitlines():
            if text.startswith("Command failed -:"):
                index = int(text.rpartition(":")[2]) - 1
                errors[index] = f"{tool} {' '.join(map(str, lines[index]))}: {' '.join(said)}"
                said = []
            else:
                said.append(text.strip())
        # The tools give up at a line that they cannot parse, with another status than 1.
        if done.returncode and (done.returncode != 1 or not errors):
            raise CommandFailed(f"{tool} -batch: {' '.join(said)}")
        return errors

    def watch(self, words: Sequence[str], on_output: Callable[[], None]) -> Worker:
        """A worker that keeps a monitor, such as `ip monitor link`, running.

        It calls `on_output` when the monitor prints, and when it has had to start it again.
        """
        return _Monitor(self._tethered(words), on_output, on_restart=on_output, pause=1)

    def stay_connected(
        self, words: Sequence[str], on_output: Callable[[], None], *, with_stderr: bool = False
    ) -> Worker:
        """Like `watch`, for the monitor of a daemon that may be down.

        It tries the monitor several times a second, and calls `on_output` only when it prints. What
        it prints on standard error counts only `with_stderr`.
        """
        stderr = subprocess.STDOUT if with_stderr else subprocess.DEVNULL
        return _Monitor(self._tethered(words), on_output, lambda: None, pause=0.2, stderr=stderr)

    def open_socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        """A socket in the namespace."""

        def inside() -> socket.socket:
            with open(f"/run/netns/{self.namespace}", "rb") as handle:
                if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), 0):
                    raise OSError(os.strerror(ctypes.get_errno()))
            return socket.socket(family, kind, protocol)

        if self.namespace is None:
            return socket.socket(family, kind, protocol)
        # Only the thread enters the namespace; the socket stays there.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def _tethered(self, words: Sequence[str]) -> list[str]:
        """A monitor must exit when its parent process is killed."""
        return self._argv(("setpriv", "--pdeathsig", "TERM", *words))

    def _argv(self, words: Sequence[object]) -> list[str]:
        enter = ["ip", "netns", "exec", self.namespace] if self.namespace else []
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        return [*enter, *(["env", *variables] if variables else []), *map(str, words)]

    def _run(self, words: Sequence[object], stdin: str) -> subprocess.CompletedProcess[str]:
        argv = self._argv(words)
        LOG.debug("Running %s", argv)
        try:
            # Not a pipe: if this process were killed, the tool would apply the half that it got.
            with tempfile.TemporaryFile() as script:
                script.write(stdin.encode(errors="replace"))
                script.seek(0)
                return subprocess.run(
                    argv,
                    stdin=script,
                    capture_output=True,
                    encoding="utf-8",
                    errors="replace",
                    timeout=self.timeout,
                    # Ctrl-C stops the agent between two changes, not a tool in the middle of one.
                    process_group=0,
                )
        except subprocess.TimeoutExpired:
            raise CommandFailed(f"{words[0]} did not end within {self.timeout:g} s") from None
        except OSError as error:
            raise CommandFailed(f"cannot run {argv[0]}: {error.strerror}") from None


def _batch_word(word: object) -> str:
    text = str(word)
    if not text or not text.isprintable() or any(c in text for c in " #\\'\""):
        raise ValueError(f"{text!r} cannot be one word of a batch")
    return text


class _Monitor(ThreadWorker):
    def __init__(
        self,
        argv: Sequence[str],
        on_output: Callable[[], None],
        on_restart: Callable[[], None],
        pause: float,
        stderr: int | None = None,
    ) -> None:
        super().__init__(self._run, threading.Event())
        self._argv, self._pause, self._stderr = argv, pause, stderr
        self._on_output, self._on_restart = on_output, on_restart
        self._process: subprocess.Popen[bytes] | None = None

    def stop(self) -> None:
        super().stop()
        if self._process:
            self._process.terminate()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._follow()
            except OSError as error:
                LOG.warning("Cannot run %s: %s", self._argv, error.strerror)
            if not self._stopping.wait(self._pause):
                self._on_restart()

    def _follow(self) -> None:
        with subprocess.Popen(
            self._argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            bufsize=0,
            process_group=0,
        ) as process:
            self._process = process
            if self._stopping.is_set():
                process.terminate()
            while process.stdout and process.stdout.read(65536):
                self._on_output()
