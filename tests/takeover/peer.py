"""The real Neutron on its OVN driver."""

import contextlib
import os
import signal
from pathlib import Path

from ml2core.lab.processes import birth
from tests.databases import MariaDB
from tests.environments import from_pypi
from tests.processes import eventually, free_port, run
from tests.swap.neutron import NeutronServer

_PLUGINS = "ovn-router,qos,trunk,port_forwarding"
#: What an operator's ml2_conf.ini has. Both servers read it.
_ML2_CONF = """
[DEFAULT]
dns_domain = cloud.example.
[quotas]
quota_network = -1
quota_subnet = -1
quota_port = -1
[ml2]
type_drivers = local,flat,vlan,geneve
tenant_network_types = geneve
mechanism_drivers = ovn
extension_drivers = port_security,qos,dns
[ml2_type_geneve]
vni_ranges = 1:1000
max_header_size = 38
[securitygroup]
enable_security_group = true
[ovn]
ovn_nb_connection = unix:{nb}
ovn_sb_connection = unix:{sb}
ovn_metadata_enabled = true
ovn_l3_scheduler = leastloaded
dns_servers = 192.0.2.53
"""
#: What `neutron-peer` writes for itself.
_NEUTRON_CONF = f"""
[DEFAULT]
service_plugins = {_PLUGINS}
auth_strategy = noauth
transport_url = fake:/
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
[ml2_type_vlan]
network_vlan_ranges = physnet1:100:199
"""


class Peer:
    """Release 29, by ML2_PEERS's `neutron-peer`. `nb` and `sb` are the paths of OVN's sockets."""

    def __init__(self, folder, nb, sb, port=None, ini=""):
        assert "ML2_PEERS" in os.environ, "Set ML2_PEERS to the folder that has `neutron-peer`."
        self._script, self.folder = Path(os.environ["ML2_PEERS"], "neutron-peer"), folder
        packages = "neutron==29.0.0", "eventlet", "gunicorn", "pymysql"
        self.venv = Path(os.environ.get("PEER_VENV") or from_pypi(*packages))
        self.port, self._database_port = port or free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        server = f"mysql+pymysql://peer:secret@127.0.0.1:{self._database_port}"
        self.database, self.spare_database = f"{server}/neutron", f"{server}/spare"
        self.files = [folder / "neutron.conf", folder / "ml2_conf.ini"]
        folder.mkdir(exist_ok=True)
        self.files[1].write_text(_ML2_CONF.format(nb=nb, sb=sb) + ini)

    def __enter__(self):
        variables = {
            "PEER_VENV": self.venv,
            "DB_PORT": self._database_port,
            "SERVICE_PLUGINS": _PLUGINS,
            "EXTRA_CONF": self.files[1],
            # Outside uWSGI, its driver handles no event of OVN's without this.
            "ASGI_WORKERS": 1,
        }
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        run(self._script, "up", self.folder, str(self.port), env=environment)
        return self

    def __exit__(self, *_):
        run(self._script, "down", self.folder)

    def pid(self, name):
        """Of "api" or "db"."""
        return int((self.folder / f"{name}.pid").read_text().split()[0])

    def stop_api(self):
        """The database goes on."""
        pid = self.pid("api")
        os.killpg(pid, signal.SIGKILL)
        eventually(lambda: not birth(pid))

    def settings_for_ours(self):
        """Neutron's own files, and then an empty database."""
        own = f"[database]\nconnection = {self.spare_database}\n"
        return "\n".join([*(file.read_text() for file in self.files), own])


class OlderPeer:
    """The same for NEUTRON_RELEASE, which that script cannot run. Our database is SQLite."""

    def __init__(self, folder, nb, sb, port):
        self._settings, self._mariadb = _NEUTRON_CONF + _ML2_CONF.format(nb=nb, sb=sb), MariaDB()
        self.database = self._mariadb.url
        self._server = NeutronServer(folder, self._settings, self.database, port)
        self.stop_api = self._server.stop

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._mariadb)
            stack.callback(self._server.stop)
            self._server.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def settings_for_ours(self):
        return self._settings
