"""Real servers that share a database and the two drivers of remote_switch.py."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.processes import ServerProcess, eventually, install

from . import remote_switch
from .model import ModelSwitch, database_view

ENTRY_POINTS = "[ml2core.mechanism_drivers]\na = remote_switch:A\nb = remote_switch:B\n"


class Site(contextlib.ExitStack):
    def __init__(self, folder, url):
        super().__init__()
        self.folder, self.url = folder, url
        install(
            folder / "site", "remote_switch", Path(remote_switch.__file__).read_text(), ENTRY_POINTS
        )
        self.clients = self.enter_context(ThreadPoolExecutor(32))

    def server(self, ini="", *, workers=1, drivers="a,b"):
        """Not yet started."""
        common = (
            f"api_workers = {workers}\n[database]\nconnection = {self.url}\n"
            f"[ml2]\nmechanism_drivers = {drivers}\n"
        )
        server = ServerProcess(self.folder, common + ini)
        self.callback(server.kill)
        return server

    def order(self, name, action="wait"):
        (self.folder / name).write_text(action)

    def reached(self, name):
        """Waits until a worker has got to that order, and returns its process id."""
        mark = self.folder / f"{name}.reached"
        return int(eventually(lambda: mark.exists() and mark.read_text()))

    def lift(self, *names):
        for name in names:
            (self.folder / name).unlink()

    def calls(self, driver):
        path = self.folder / f"{driver}.calls"
        whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in whole_lines]

    def view(self, driver):
        switch = ModelSwitch()
        for call in self.calls(driver):
            switch.apply(*call)
        return switch.view()

    def in_step(self, server):
        return self.view("a") == self.view("b") == database_view(server)
