import sqlite3
from contextlib import closing

VLANS = """
[ml2]
tenant_network_types = vlan
[ml2_type_vlan]
network_vlan_ranges = physnet1:100:199
[journal]
retry_seconds = 0.2
"""


def bare_metal(switch_name, interface, node="node-1"):
    link = {"switch_id": "52:54:00:00:00:01", "switch_info": switch_name, "port_id": interface}
    return {
        "binding:vnic_type": "baremetal",
        "binding:host_id": node,
        "binding:profile": {"local_link_information": [link]},
    }


def database_text(folder):
    """All that the server has stored, the journal included."""
    (path,) = [p for p in folder.iterdir() if p.suffix in (".db", ".sqlite")]
    with closing(sqlite3.connect(path)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        return str([list(connection.execute(f'SELECT * FROM "{n}"')) for (n,) in list(tables)])
