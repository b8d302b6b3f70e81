"""The real Neutron, on MariaDB. `python -m tests.neutron.server` keeps one running."""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from ml2core.testing import ApiClient
from tests.databases import MariaDB
from tests.environments import from_pypi
from tests.processes import run

#: The settings of both servers.
SETTINGS = """
[DEFAULT]
service_plugins = router,qos
[ml2]
type_drivers = flat,vlan,vxlan,gre,geneve,local
tenant_network_types = vxlan
mechanism_drivers = openvswitch
extension_drivers = port_security,qos
[ml2_type_flat]
flat_networks = *
[ml2_type_vlan]
network_vlan_ranges = physnet1:100:199
[ml2_type_vxlan]
vni_ranges = 1:1000
"""
_NEUTRONS_OWN = """
[DEFAULT]
core_plugin = ml2
transport_url = fake:/
state_path = {folder}
api_paste_config = {folder}/paste.ini
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
[database]
connection = {database}
[oslo_concurrency]
lock_path = {folder}
"""
# With no check of tokens in front, Neutron believes the headers that say who is calling.
_PASTE = """
[composite:neutron]
use = egg:Paste#urlmap
/v2.0 = api
[pipeline:api]
pipeline = errors caller extensions routes
[filter:errors]
paste.filter_factory = oslo_middleware:CatchErrors.factory
[filter:caller]
paste.filter_factory = neutron.auth:NeutronKeystoneContext.factory
[filter:extensions]
paste.filter_factory = neutron.api.extensions:plugin_aware_extension_middleware_factory
[app:routes]
paste.app_factory = neutron.api.v2.router:APIRouter.factory
"""
# Neutron parses the command line of whatever serves it.
_APPLICATION = "import sys\nsys.argv[1:] = []\nfrom neutron.wsgi.api import application\n"


class Neutron(ApiClient):
    def __init__(self, url):
        self.url = url

    def _send(self, method, target, data, headers):
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=300)
        with contextlib.closing(connection):
            connection.request(method, target, data, headers)
            reply = connection.getresponse()
            return reply.status, reply.read(), {k.lower(): v for k, v in reply.getheaders()}


@contextlib.contextmanager
def running():
    programs = from_pypi("neutron==29.0.0", "eventlet", "gunicorn", "pymysql") / "bin"
    with (
        MariaDB() as database,
        tempfile.TemporaryDirectory(prefix="ml2-neutron-") as name,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        folder = Path(name)
        config = folder / "neutron.conf"
        config.write_text(SETTINGS + _NEUTRONS_OWN.format(folder=folder, database=database.url))
        (folder / "paste.ini").write_text(_PASTE)
        (folder / "served.py").write_text(_APPLICATION)
        run(programs / "neutron-db-manage", f"--config-file={config}", "upgrade", "head")
        options = [f"--bind=fd://{listener.fileno()}", "--timeout=300", "--no-control-socket"]
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(
                [programs / "gunicorn", *options, "--graceful-timeout=3", "served"],
                cwd=folder,
                env=os.environ | {"OS_NEUTRON_CONFIG_FILES": str(config)},
                pass_fds=[listener.fileno()],
                stdout=log,
                stderr=log,
            )
        neutron = Neutron(f"http://127.0.0.1:{listener.getsockname()[1]}")
        # With this copy closed, a request fails at once if Neutron has ended.
        listener.close()
        try:
            try:
                neutron.request("GET", "/v2.0/")
            except OSError as error:
                raise RuntimeError((folder / "log").read_text()[-3000:]) from error
            yield neutron
        finally:
            process.terminate()
            process.wait()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), running() as started:
        print(f"export NEUTRON_URL={started.url}", flush=True)
        signal.pause()
