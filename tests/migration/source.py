"""A small database in the shape of Neutron's, made without Neutron."""

import json
import uuid
from datetime import datetime

import sqlalchemy as sa

RED, BLUE = "b" * 32, "c" * 32
MOMENT = datetime(2024, 5, 6, 7, 8, 9)

#: Each table's columns that the tests do not always give, with their usual values.
_USUAL = {
    "networks": {
        "status": "ACTIVE",
        "admin_state_up": True,
        "mtu": 1450,
        **dict.fromkeys(("vlan_transparent", "availability_zone_hints")),
    },
    "networksegments": {"physical_network": None, "is_dynamic": False, "segment_index": 0},
    "subnets": {
        "ip_version": 4,
        "enable_dhcp": True,
        **dict.fromkeys(("ipv6_ra_mode", "ipv6_address_mode", "subnetpool_id", "segment_id")),
    },
    "subnetpools": {
        "ip_version": 4,
        "min_prefixlen": 8,
        "default_prefixlen": 24,
        "max_prefixlen": 32,
        "default_quota": None,
        "is_default": False,
        "address_scope_id": None,
    },
    "ports": {
        "admin_state_up": True,
        "status": "ACTIVE",
        "device_id": "",
        "device_owner": "",
        "ip_allocation": "immediate",
    },
    "ml2_port_bindings": {
        "host": "",
        "vif_type": "unbound",
        "vnic_type": "normal",
        "status": "ACTIVE",
        "profile": "",
        "vif_details": "",
    },
    "securitygroups": {"stateful": True},
    "securitygrouprules": {
        "direction": "ingress",
        "ethertype": "IPv4",
        **dict.fromkeys(("protocol", "port_range_min", "port_range_max", "remote_ip_prefix")),
        **dict.fromkeys(("remote_group_id", "remote_address_group_id")),
    },
    "routers": {
        "status": "ACTIVE",
        "admin_state_up": True,
        "enable_snat": True,
        **dict.fromkeys(("gw_port_id", "flavor_id")),
    },
    "floatingips": {"status": "ACTIVE"},
    "trunks": {"status": "ACTIVE", "admin_state_up": True},
    "firewall_groups_v2": {
        "status": "ACTIVE",
        "admin_state_up": True,
        "shared": False,
        **dict.fromkeys(("ingress_firewall_policy_id", "egress_firewall_policy_id")),
    },
}
_NAMELESS = ("securitygrouprules", "floatingips", "networksegments")


class Source:
    """Rows by table. `write` makes each table from the rows that it has."""

    def __init__(self):
        self.tables = {"standardattributes": []}
        for revision in ("c7f8d9e0f1a2", "5c85685d616d"):
            self.add("alembic_version", version_num=revision)

    def add(self, table, **values):
        self.tables.setdefault(table, []).append(row := _USUAL.get(table, {}) | values)
        return row

    def resource(self, table, **values):
        """With an id, an owner and standard attributes."""
        number = len(self.tables["standardattributes"]) + 1
        times = {"created_at": MOMENT, "updated_at": MOMENT}
        self.add("standardattributes", id=number, description=None, revision_number=7, **times)
        own = {"id": str(uuid.uuid4()), "project_id": RED, "standard_attr_id": number}
        return self.add(table, **own | ({} if table in _NAMELESS else {"name": ""}) | values)

    def network(self, vni, cidr, **subnet):
        """The row of a network, with those of its `segment` and its `subnet` beside it."""
        network = self.resource("networks")
        own = {"network_id": network["id"]}
        segment = self.resource("networksegments", **own, network_type="vxlan", segmentation_id=vni)
        start = cidr.rpartition(".")[0]
        subnet = self.resource("subnets", **own, cidr=cidr, gateway_ip=f"{start}.1", **subnet)
        span = {"first_ip": f"{start}.2", "last_ip": f"{start}.254"}
        self.add("ipallocationpools", subnet_id=subnet["id"], **span)
        return {**network, "segment": segment, "subnet": subnet}

    def port(self, network, address, host=None, **values):
        mac = f"fa:16:3e:{len(self.tables.get('ports', ())).to_bytes(3).hex(':')}"
        port = self.resource("ports", network_id=network["id"], mac_address=mac, **values)
        own = {"port_id": port["id"]}
        place = {"network_id": network["id"], "subnet_id": network["subnet"]["id"]}
        self.add("ipallocations", **own, **place, ip_address=address)
        if host:
            self.bind(port, host, network["segment"])
        else:
            self.add("ml2_port_bindings", **own)
        return port

    def bind(self, port, host, *segments, **values):
        own = {"port_id": port["id"], "host": host}
        self.add("ml2_port_bindings", **own, vif_type="ovs", **values)
        for level, segment in enumerate(segments):
            bound = {"level": level, "driver": "openvswitch", "segment_id": segment["id"]}
            self.add("ml2_port_binding_levels", **own, **bound)

    def router(self, *networks, owner="network:router_interface"):
        """The rows of a router, and of its interface on each network."""
        router, ports = self.resource("routers"), []
        for network in networks:
            gateway = network["subnet"]["gateway_ip"]
            ports.append(
                self.port(network, gateway, "a", device_id=router["id"], device_owner=owner)
            )
            self.add("routerports", router_id=router["id"], port_id=ports[-1]["id"])
        return router, *ports

    def agent(self, agent_type, host, versions=None, **configurations):
        return self.add(
            "agents",
            id=str(uuid.uuid4()),
            agent_type=agent_type,
            host=host,
            topic="N/A",
            binary="neutron-agent",
            admin_state_up=True,
            availability_zone=None,
            **dict.fromkeys(("created_at", "started_at", "heartbeat_timestamp"), MOMENT),
            description=None,
            resources_synced=None,
            configurations=json.dumps(configurations),
            resource_versions=versions and json.dumps(versions),
        )

    def write(self, url):
        metadata = sa.MetaData()
        for name, rows in self.tables.items():
            given = {key: value for row in rows for key, value in row.items() if value is not None}
            names = dict.fromkeys(key for row in rows for key in row) or ["id"]
            sa.Table(name, metadata, *(_column(each, given.get(each)) for each in names))
        with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
            metadata.drop_all(connection)
            metadata.create_all(connection)
            for name, table in metadata.tables.items():
                blank = dict.fromkeys(table.c.keys())
                if rows := [blank | row for row in self.tables[name]]:
                    connection.execute(table.insert(), rows)
        return url


def _column(name, example):
    types = {bool: sa.Boolean, int: sa.Integer, datetime: sa.DateTime}
    return sa.Column(name, types.get(type(example), sa.String(255)), primary_key=name == "id")
