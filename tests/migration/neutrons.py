"""Real Neutrons of the oldest and the newest release that the import reads, with no Keystone."""

import contextlib
import json
import os
import subprocess
import uuid
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from tests.environments import from_pypi
from tests.neutron.server import Neutron
from tests.processes import eventually, free_port, run

_PACKAGES = {
    29: "neutron==29.0.0 neutron-fwaas==25.0.0 eventlet gunicorn pymysql",
    # With the libraries of its time.
    22: """neutron==22.2.1 neutron-fwaas<19 neutron-lib<3.5 psycopg2-binary pymysql<1.1
        alembic<1.10 amqp<5.2 dnspython<2.3 eventlet<0.34 futurist<2.5 keystoneauth1<5.2
        keystonemiddleware<10.3 kombu<5.3 netaddr<0.9 openstacksdk<1.1 os-ken<2.7 os-vif<3.2
        oslo.cache<3.4 oslo.concurrency<5.2 oslo.config<9.2 oslo.context<5.2 oslo.db<13
        oslo.i18n<6.1 oslo.log<5.2 oslo.messaging<14.3 oslo.middleware<5.2 oslo.policy<4.2
        oslo.privsep<3.2 oslo.reports<3.1 oslo.serialization<5.2 oslo.service<3.2 oslo.utils<6.2
        oslo.versionedobjects<3.2 osprofiler<3.5 ovs<2.18 ovsdbapp<2.3 pecan<1.5 pyroute2<0.7.4
        python-designateclient<5.3 python-neutronclient<9.1 python-novaclient<18.4 setuptools<70
        sqlalchemy<2 stevedore<5.1 tooz<3.3 urllib3<2""",
}

#: Of both servers. The quotas are Neutron's defaults; without Keystone ours have no limit.
SETTINGS = """
[DEFAULT]
auth_strategy = noauth
service_plugins = router,qos,trunk,port_forwarding,firewall_v2
dns_domain = example.org.
agent_down_time = 86400
transport_url = fake:/
notify_nova_on_port_status_changes = false
notify_nova_on_port_data_changes = false
[quotas]
quota_firewall_group = 10
quota_firewall_policy = 10
quota_firewall_rule = 100
quota_floatingip = 50
quota_port = 500
quota_rbac_policy = 10
quota_router = 10
quota_router_route = 30
quota_security_group = 10
quota_security_group_rule = 100
quota_subnet = 100
[ml2]
type_drivers = flat,vlan,vxlan,gre,geneve,local
tenant_network_types = vxlan
mechanism_drivers = openvswitch
extension_drivers = port_security,qos,subnet_dns_publish_fixed_ip
[ml2_type_flat]
flat_networks = physnet1,public
[ml2_type_vlan]
network_vlan_ranges = physnet1:100:199
[ml2_type_vxlan]
vni_ranges = 1:1000
"""
_NEUTRONS_OWN = """
[DEFAULT]
core_plugin = ml2
state_path = {folder}
api_paste_config = {venv}/etc/neutron/api-paste.ini
bind_host = 127.0.0.1
bind_port = {port}
api_workers = 0
rpc_workers = 0
rpc_state_report_workers = 0
[database]
connection = {database}
[oslo_concurrency]
lock_path = {folder}
[service_providers]
service_provider = FIREWALL_V2:fwaas_db:{driver}:default
"""
_FIREWALL_DRIVER = (
    "neutron_fwaas.services.firewall.service_drivers.agents.agents.FirewallAgentDriver"
)


def installed(release):
    """NEUTRON_29_VENV and NEUTRON_22_VENV name ones that are there already."""
    ready = os.environ.get(f"NEUTRON_{release}_VENV")
    return Path(ready) if ready else from_pypi(*_PACKAGES[release].split())


def create_schema(release, url, folder, port=0):
    """Returns the configuration's file."""
    venv, config = installed(release), folder / "neutron.conf"
    database = url.replace("+psycopg", "+psycopg2")
    own = _NEUTRONS_OWN.format(
        folder=folder, venv=venv, port=port, database=database, driver=_FIREWALL_DRIVER
    )
    config.write_text(SETTINGS + own)
    if url.startswith("mysql"):
        with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
            # Without the first, Neutron 22 refuses two tags that differ only in case.
            collation = "utf8mb3_bin" if release == 22 else "utf8mb3_general_ci"
            connection.exec_driver_sql(f"ALTER DATABASE COLLATE {collation}")
    run(venv / "bin/neutron-db-manage", f"--config-file={config}", "upgrade", "heads")
    return config


@contextlib.contextmanager
def running(release, url, folder):
    port, programs = free_port(), installed(release) / "bin"
    config = create_schema(release, url, folder, port)
    add_agents(url)
    # Neutron parses the command line of whatever serves it.
    application = "import sys\nsys.argv[1:] = []\nfrom neutron.wsgi.api import application\n"
    (folder / "served.py").write_text(application)
    options = [f"--bind=127.0.0.1:{port}", "--timeout=600", "--no-control-socket", "served"]
    command = {
        22: [programs / "neutron-server", f"--config-file={config}"],
        29: [programs / "gunicorn", *options],
    }[release]
    environment = os.environ | {"OS_NEUTRON_CONFIG_FILES": str(config)}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True
        )
    neutron = Neutron(f"http://127.0.0.1:{port}")

    def answers():
        assert process.poll() is None, (folder / "log").read_text()[-3000:]
        with contextlib.suppress(OSError):
            return neutron.request("GET", "/").status == 200

    try:
        eventually(answers, 600)
        yield neutron
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, 9)
        process.wait()


def add_agents(url, hosts=("a", "b")):
    """No agent runs. These rows stand for them, so that Neutron binds ports and schedules."""
    switch = {"bridge_mappings": {"physnet1": "br0"}, "tunnel_types": ["vxlan"], "devices": 0}
    kinds = {
        "Open vSwitch agent": ("neutron-openvswitch-agent", "N/A", switch),
        "DHCP agent": ("neutron-dhcp-agent", "dhcp_agent", {"networks": 0}),
        "L3 agent": ("neutron-l3-agent", "l3_agent", {"agent_mode": "legacy"}),
    }
    now = datetime.now(UTC).replace(tzinfo=None, microsecond=0)
    rows = [
        {"id": str(uuid.uuid4()), "agent_type": kind, "binary": binary, "topic": topic}
        | {"host": host, "admin_state_up": True, "configurations": json.dumps(configurations)}
        | dict.fromkeys(("created_at", "started_at", "heartbeat_timestamp"), now)
        | {"availability_zone": None if topic == "N/A" else "nova"}
        for host in hosts
        for kind, (binary, topic, configurations) in kinds.items()
    ]
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        agents = sa.Table("agents", sa.MetaData(), autoload_with=connection)
        connection.execute(agents.insert(), rows)
