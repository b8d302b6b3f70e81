"""The same facts, once from the northbound rows and once from the API, with none of the driver."""

import re
from ipaddress import ip_address, ip_network

from .central import listed

ROUTER_PORTS = ("network:router_interface", "network:router_gateway")
ADDRESS = r"[0-9a-f]*[.:][0-9a-f.:/]+"


def held(ovn):
    tables = ovn.contents()
    rows = {row["_uuid"]: row for table in tables.values() for row in table}

    def of(row, column):
        return [rows[each] for each in listed(row[column])]

    def tag(row, key):
        return row["external_ids"].get(f"neutron:{key}")

    def port(row):
        groups = [g for g in tables["Port_Group"] if row["_uuid"] in listed(g["ports"])]
        return {
            "labels": [tag(row, key) for key in ("port_name", "device_id", "device_owner")],
            "enabled": row["enabled"],
            "host": row["options"].get("requested-chassis", ""),
            "addresses": {word for each in listed(row["addresses"]) for word in each.split()},
            "allowed": {word for each in listed(row["port_security"]) for word in each.split()},
            "groups": {tag(group, "security_group_id") or "drop" for group in groups},
            "dhcp": [each["external_ids"]["subnet_id"] for each in of(row, "dhcpv4_options")],
        }

    def network(row):
        ports = of(row, "ports")
        physical = [each for each in ports if each["type"] == "localnet"]
        return {
            "name": tag(row, "network_name"),
            "mtu": int(tag(row, "mtu")),
            "segments": {
                (p["options"]["network_name"], p["tag_request"] or None) for p in physical
            },
            "ports": {each["name"]: port(each) for each in ports if each not in physical},
            "qos": {
                (tag(q, "port_id") or tag(q, "fip_id") or tag(q, "router_id"), q["direction"]): (
                    q["bandwidth"].get("rate"),
                    q["action"].get("dscp"),
                )
                for q in of(row, "qos_rules")
            },
        }

    def router(row):
        return {
            "name": tag(row, "router_name"),
            "enabled": row["enabled"],
            "ports": {
                each["name"][4:]: {n.partition("/")[0] for n in listed(each["networks"])}
                for each in of(row, "ports")
            },
            "routes": {(each["ip_prefix"], each["nexthop"]) for each in of(row, "static_routes")},
            "nat": {(each["external_ip"], each["logical_ip"]) for each in of(row, "nat")},
        }

    def subnet(row):
        options = row["options"]
        return {
            "cidr": row["cidr"],
            "router": options.get("router"),
            "mtu": options.get("mtu"),
            "dns": re.findall(ADDRESS, options.get("dns_server", "")),
            "routes": set(re.findall(ADDRESS, options.get("classless_static_route", ""))),
        }

    return {
        "networks": {row["name"][8:]: network(row) for row in tables["Logical_Switch"]},
        "routers": {row["name"][8:]: router(row) for row in tables["Logical_Router"]},
        "subnets": {
            row["external_ids"]["subnet_id"]: subnet(row)
            for row in tables["DHCP_Options"]
            if "port_id" not in row["external_ids"]
        },
        "groups": {
            tag(row, "security_group_id"): {
                tag(acl, "security_group_rule_id"): (acl["direction"], acl["action"])
                for acl in of(row, "acls")
            }
            for row in tables["Port_Group"]
            if row["name"] != "neutron_pg_drop"
        },
        "gateways": {
            row["name"][8:] for row in tables["HA_Chassis_Group"] if tag(row, "router_id")
        },
    }


def wanted(cloud):
    paths = ("networks", "subnets", "ports", "routers", "floatingips", "qos/policies")
    networks, subnets, ports, routers, floating, policies = (
        {each["id"]: each for each in cloud.call("GET", path)} for path in paths
    )

    behind_disabled_parents = {
        subport["port_id"]
        for parent in ports.values()
        if not parent["admin_state_up"] and parent.get("trunk_details")
        for subport in parent["trunk_details"]["sub_ports"]
    }

    def ips(port):
        return {ip["ip_address"] for ip in port["fixed_ips"]}

    def is_routers(port):
        return port["device_owner"] in ROUTER_PORTS and port["device_id"] in routers

    def is_trusted(port):
        return port["device_owner"].startswith("network:")

    def port(it):
        is_secured = it.get("port_security_enabled", True) and not is_trusted(it)
        own, pairs = {it["mac_address"], *ips(it)}, it["allowed_address_pairs"]
        is_outside = it["binding:vnic_type"] in (
            "direct",
            "direct-physical",
            "macvtap",
            "baremetal",
        )
        macs = {pair["mac_address"] for pair in pairs}
        paired = {
            str(ip_network(each, strict=False)) if "/" in each else each
            for each in (pair["ip_address"] for pair in pairs)
        }
        open_to_all = set() if is_outside else {"unknown"}
        served = [ip["subnet_id"] for ip in it["fixed_ips"] if "." in ip["ip_address"]]
        served = [each for each in served if subnets[each]["enable_dhcp"] and not is_trusted(it)]
        return {
            "labels": [it["name"], it["device_id"], it["device_owner"]],
            "enabled": it["admin_state_up"] and it["id"] not in behind_disabled_parents,
            "host": "" if is_routers(it) or is_outside else it["binding:host_id"],
            "addresses": {"router"}
            if is_routers(it)
            else own | (macs if is_secured else open_to_all),
            "allowed": own | macs | paired if is_secured else set(),
            "groups": {"drop", *it["security_groups"]} if is_secured else set(),
            "dhcp": served[:1],
        }

    def limits(owner, policy_id):
        for direction, side in (("egress", "from-lport"), ("ingress", "to-lport")):
            own = [
                r for r in policies[policy_id]["rules"] if r.get("direction", "egress") == direction
            ]
            rate = next((r["max_kbps"] or None for r in own if "max_kbps" in r), None)
            mark = next((r["dscp_mark"] for r in own if "dscp_mark" in r), None)
            yield (owner, side), (rate, mark), any(r.get("min_kbps") for r in own)

    def network(it):
        segments = [
            (each["provider:physical_network"], each["provider:segmentation_id"])
            for each in it.get("segments") or [it]
        ]
        physical = {each for each in segments if each[0]}
        own = [p for p in ports.values() if p["network_id"] == it["id"]]
        users = {p["id"]: p for p in own if not is_trusted(p)}
        for each in routers.values():
            info = each["external_gateway_info"]
            if info and info["network_id"] == it["id"] and info["external_fixed_ips"]:
                users[each["id"]] = info
        users |= {
            key: each
            for key, each in floating.items()
            if each["router_id"] and each["floating_network_id"] == it["id"]
        }
        qos = {}
        for key, user in users.items():
            if policy_id := user.get("qos_policy_id") or it["qos_policy_id"]:
                for where, (rate, mark), has_minimum in limits(key, policy_id):
                    is_queued = has_minimum and physical and key in ports and "from" in where[1]
                    if (values := (None if is_queued else rate, mark)) != (None, None):
                        qos[where] = values
        return {
            "name": it["name"],
            "mtu": it["mtu"],
            "segments": physical,
            "ports": {p["id"]: port(p) for p in own if p["device_owner"] != "network:floatingip"},
            "qos": qos,
        }

    def router(it):
        info = it["external_gateway_info"] or {"external_fixed_ips": []}
        routes = {(each["destination"], each["nexthop"]) for each in it["routes"]}
        nat = {
            (each["floating_ip_address"], each["fixed_ip_address"])
            for each in floating.values()
            if each["router_id"] == it["id"]
        }
        own = [p for p in ports.values() if is_routers(p) and p["device_id"] == it["id"]]
        inner = (ip for p in own if p["device_owner"] == ROUTER_PORTS[0] for ip in p["fixed_ips"])
        sources = [subnets[ip["subnet_id"]]["cidr"] for ip in inner if "." in ip["ip_address"]]
        sources += [
            to for to, via in routes if any(ip_address(via) in ip_network(s) for s in sources)
        ]
        for ip in info["external_fixed_ips"]:
            default = "::/0" if ":" in ip["ip_address"] else "0.0.0.0/0"
            if (upstream := subnets[ip["subnet_id"]]["gateway_ip"]) and default not in dict(routes):
                routes.add((default, upstream))
            if info["enable_snat"] and default == "0.0.0.0/0":
                nat |= {(ip["ip_address"], source) for source in sources}
        return {
            "name": it["name"],
            "enabled": it["admin_state_up"],
            "ports": {p["id"]: ips(p) for p in own if ips(p)},
            "routes": routes,
            "nat": nat,
        }

    def subnet(it):
        is_v4 = it["ip_version"] == 4
        routes = {end for route in it["host_routes"] for end in route.values()} if is_v4 else set()
        if routes and it["gateway_ip"] and "0.0.0.0/0" not in routes:
            routes |= {"0.0.0.0/0", it["gateway_ip"]}
        return {
            "cidr": it["cidr"],
            "router": it["gateway_ip"] if is_v4 else None,
            "mtu": str(networks[it["network_id"]]["mtu"]) if is_v4 else None,
            "dns": [each for each in it["dns_nameservers"] if ("." in each) == is_v4],
            "routes": routes,
        }

    return {
        "networks": {key: network(each) for key, each in networks.items()},
        "routers": {key: router(each) for key, each in routers.items()},
        "subnets": {
            key: subnet(each)
            for key, each in subnets.items()
            if each["enable_dhcp"] and each["ipv6_address_mode"] != "slaac"
        },
        "groups": {
            group["id"]: {
                rule["id"]: (
                    "to-lport" if rule["direction"] == "ingress" else "from-lport",
                    "allow-related" if group["stateful"] else "allow-stateless",
                )
                for rule in group["security_group_rules"]
            }
            for group in cloud.call("GET", "security-groups")
        },
        "gateways": {
            key
            for key, each in routers.items()
            if (each["external_gateway_info"] or {}).get("external_fixed_ips")
        },
    }
