"""What the cloud holds. Its shape is the same at any size, so only the size differs."""

import sqlalchemy as sa

from ml2core.rpc import PluginClient
from ml2core.testing import Cloud

from .hosts import configurations

#: There are as many networks as hosts, so each host has 10 networks and 100 ports.
HOSTS_A_NETWORK, PORTS_A_NETWORK = 10, 100
SETTINGS = """
api_workers = 1
[ml2]
mechanism_drivers = openvswitch,l2population
extension_drivers = port_security
[ml2_type_vxlan]
vni_ranges = 1:100000
[quotas]
quota_port = 1000
[database]
connection = {database}
"""


def hosts_of(network, hosts):
    """Spread over the cloud, so that no two hosts have quite the same networks."""
    steps = range(HOSTS_A_NETWORK)
    return [f"h{(network + (n * n if hosts > 81 else n)) % hosts}" for n in steps]


def fill(folder, database, hosts):
    """Each network is a project's, and its ports are ACTIVE and in that one's default group."""
    text = f"[DEFAULT]\nagent_down_time = 86400\n{SETTINGS.format(database=database)}"
    with Cloud(folder, text) as cloud:
        ids = {f"h{number}": [] for number in range(hosts)}
        for host in ids:
            cloud.heartbeat(host, **configurations(host))
        for number in range(hosts):
            owner = {"project_id": f"p{number}"}
            network = cloud.network(owner, name=str(number))
            cloud.subnet(network, f"10.{number // 256}.{number % 256}.0/24", **owner)
            vm = {"network_id": network["id"], "device_owner": "compute:nova", **owner}
            places = hosts_of(number, hosts) * (PORTS_A_NETWORK // HOSTS_A_NETWORK)
            bodies = [vm | {"binding:host_id": host} for host in places]
            for port in cloud.call("POST", "ports", {"ports": bodies}):
                ids[port["binding:host_id"]].append(port["id"])
        for host, port_ids in ids.items():
            PluginClient(cloud.core.bus, host).update_device_list(port_ids)
        with cloud._server.database.engine.connect() as connection:
            for table in sa.inspect(connection).get_table_names():
                connection.exec_driver_sql(f"ANALYZE TABLE {table}")
