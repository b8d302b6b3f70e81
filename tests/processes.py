"""The real ml2 command, in processes of its own."""

import contextlib
import http.client
import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from ml2core.testing import ApiClient

ROOT = Path(__file__).parents[1]
ML2 = str(Path(sys.executable).with_name("ml2"))


def run(*command, **options):
    """The output of a command that must succeed."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_checkout(folder):
    """For pip, which would leave its build files in the checkout."""
    for name in run("git", "ls-files", cwd=ROOT).splitlines():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition, seconds=30):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.05)
    return value


def install(folder, name, source, entry_points):
    """Makes `folder` hold a separate package, for a process that has it on PYTHONPATH."""
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(textwrap.dedent(entry_points))
    (folder / f"{name}.py").write_text(textwrap.dedent(source))


class ServerProcess(ApiClient):
    """`ml2 serve`. Packages that were installed in `directory / "site"` are on its path."""

    def __init__(self, directory, ini="", command=ML2, port=None):
        self.command = command
        directory.mkdir(parents=True, exist_ok=True)
        self.tcp_port = port or free_port()
        self.url = f"http://127.0.0.1:{self.tcp_port}"
        self.ini = directory / f"server-{self.tcp_port}.ini"
        self.log = directory / f"server-{self.tcp_port}.log"
        base = f"[DEFAULT]\nbind_port = {self.tcp_port}\nstate_path = {directory}\n"
        self.ini.write_text(base + textwrap.dedent(ini))
        self.environment = os.environ | {"PYTHONPATH": str(directory / "site")}
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [self.command, "serve", "--config-file", self.ini],
                stdout=log,
                stderr=log,
                env=self.environment,
                start_new_session=True,
            )
        try:
            eventually(self._answers, 60)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        """kill -9, of the master and its workers."""
        if self.process is not None and self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def ml2(self, *arguments):
        """Runs another command with this server's configuration."""
        command = [self.command, *map(str, arguments), "--config-file", self.ini]
        return subprocess.run(command, capture_output=True, text=True, env=self.environment)

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        with contextlib.suppress(OSError):
            return self.request("GET", "/").status == 200
        return False

    def _send(self, method, target, data, headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.tcp_port, timeout=90)
        with contextlib.closing(connection):
            connection.request(method, target, data, headers)
            reply = connection.getresponse()
            return reply.status, reply.read(), {k.lower(): v for k, v in reply.getheaders()}
