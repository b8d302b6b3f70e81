"""The real Neutron of one release: its programs, and its server on MariaDB."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from tests.environments import from_pypi
from tests.neutron.server import Neutron
from tests.processes import eventually, free_port, run

RELEASE = int(os.environ.get("NEUTRON_RELEASE", "29"))

_OWN_SETTINGS = """
[DEFAULT]
core_plugin = ml2
bind_host = 127.0.0.1
bind_port = {port}
api_workers = 1
rpc_workers = 1
rpc_state_report_workers = 0
state_path = {folder}
api_paste_config = {venv}/etc/neutron/api-paste.ini
[database]
connection = {database}
[oslo_concurrency]
lock_path = {folder}
"""
# Neutron parses the command line of whatever serves it.
_APPLICATION = "import sys\nsys.argv[1:] = []\nfrom neutron.wsgi.api import application\n"


def installation():
    """The folder of a virtual environment. NEUTRON_VENV may name one that has the release."""
    if ready := os.environ.get("NEUTRON_VENV"):
        return Path(ready)
    lines = Path(__file__).with_name(f"neutron-{RELEASE}.txt").read_text().splitlines()
    return from_pypi(*(line for line in lines if not line.startswith("#")))


def launch(command, log, **options):
    """In a process group of its own, for `end`."""
    with log.open("a") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        return subprocess.Popen(command, start_new_session=True, **streams, **options)


def end(process):
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class NeutronServer(Neutron):
    def __init__(self, folder, settings, database_url, port=None):
        self._folder, self._venv, self._port = folder, installation(), port or free_port()
        super().__init__(f"http://127.0.0.1:{self._port}")
        self._config, self._processes = folder / "neutron.conf", []
        folder.mkdir()
        own = {"folder": folder, "venv": self._venv, "port": self._port, "database": database_url}
        self._config.write_text(settings + _OWN_SETTINGS.format(**own))

    def start(self):
        programs, config = self._venv / "bin", f"--config-file={self._config}"
        run(programs / "neutron-db-manage", config, "upgrade", "heads")
        if (programs / "neutron-server").exists():
            commands = [[programs / "neutron-server", config]]
        else:
            (self._folder / "served.py").write_text(_APPLICATION)
            options = f"--bind=127.0.0.1:{self._port}", "--timeout=300", "--no-control-socket"
            commands = [
                [programs / "gunicorn", *options, "served"],
                [programs / "neutron-rpc-server", config],
            ]
        environment = os.environ | {"OS_NEUTRON_CONFIG_FILES": str(self._config)}
        for command in commands:
            log = self._folder / f"{command[0].name}.log"
            self._processes.append(launch(command, log, cwd=self._folder, env=environment))
        eventually(self._answers, 400)

    def stop(self):
        for process in self._processes:
            end(process)

    def _answers(self):
        assert all(each.poll() is None for each in self._processes), f"see {self._folder}"
        with contextlib.suppress(OSError):
            return self.request("GET", "agents").status == 200
        return False
