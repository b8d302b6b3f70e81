"""Drivers for a server in another process. They note each call in a file, and obey files.

While `state_path` has a file called DRIVER.POINT.NAME, where NAME is a resource's name, the driver
fails at that point if the file says "fail", and otherwise waits there.
"""

import contextlib
import itertools
import json
import logging
import os
import time
from pathlib import Path

from ml2core.api import MechanismDriver

LOG = logging.getLogger(__name__)


class A(MechanismDriver):
    name = "a"
    connectivity = "l2"

    def initialize(self):
        self.folder = Path(self.core.conf.state_path)

    def update_port_precommit(self, context):
        self.obey("precommit", context)

    def bind_port(self, context):
        self.obey("binding", context)
        context.set_binding(context.segments_to_bind[0]["id"], "test", {})

    def hear(self, hook, context):
        self.obey("before", context)
        LOG.info("%s applies %s", self.name, context.current["name"])
        with (self.folder / f"{self.name}.calls").open("ab", buffering=0) as calls:
            calls.write(json.dumps([hook, context.current]).encode() + b"\n")
        self.obey("inside", context)

    def obey(self, point, context):
        order = self.folder / f"{self.name}.{point}.{context.current['name']}"
        with contextlib.suppress(FileNotFoundError):
            if order.read_text() == "fail":
                raise OSError("the switch is down")
            Path(f"{order}.reached").write_text(str(os.getpid()))
            while order.exists():
                time.sleep(0.05)


class B(A):
    name = "b"


for _event in itertools.product(("create", "update", "delete"), ("network", "subnet", "port")):
    _hook = "_".join([*_event, "postcommit"])
    setattr(A, _hook, lambda self, context, hook=_hook: self.hear(hook, context))
