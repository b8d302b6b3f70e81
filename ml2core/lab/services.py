"""RabbitMQ, the server and the agents: their configuration, and how each is started."""

import os
import shutil
import socket
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ml2core.api import constants

from . import machines, nova, ovn
from .layout import CONTROLLER, CONTROLLER_ADDRESS, PHYSICAL_NETWORKS, Host, Lab, LabError
from .processes import Daemon

_Ini = Mapping[str, Mapping[str, object]]

_AMQP_PORT = 5672
# The rabbitmq-server on Debian's PATH is a wrapper that switches to the system's broker.
_DEBIAN_RABBITMQ = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
_PLUGINS = "qos,trunk,router,port_forwarding,firewall"
_L3_EXTENSIONS = "firewall,port_forwarding,fip_qos,gateway_ip_qos"
_SERVER: _Ini = {
    "DEFAULT": {"service_plugins": _PLUGINS, "agent_down_time": 20, "dns_domain": "lab.example."},
    "ml2": {"extension_drivers": "port_security,qos,dns_domain_ports"},
    "ml2_type_flat": {"flat_networks": ",".join(PHYSICAL_NETWORKS)},
    "ml2_type_vlan": {"network_vlan_ranges": "physnet1:100:199"},
    "ml2_type_vxlan": {"vni_ranges": "1:10000"},
    "ml2_type_gre": {"tunnel_id_ranges": "1:10000"},
    "ml2_type_geneve": {"vni_ranges": "1:10000"},
}
# Not the well-known addresses: the real machine may have a metadata service of its own.
_METADATA = {"metadata_ipv4_address": "198.51.100.254", "metadata_ipv6_address": "fe80::2001:db8"}
_SIGNING = {"metadata_proxy_shared_secret": nova.SECRET}


@dataclass(frozen=True)
class Agent:
    host: Host
    #: The last word of `ml2 agent l2`.
    name: str
    #: As its heartbeats give it.
    agent_type: str
    ini: _Ini


def agents(lab: Lab) -> Iterator[Agent]:
    if lab.has_ovn:
        yield from (_ovn_metadata_agent(lab, host) for host in lab.hosts)
        return
    for host in lab.hosts:
        yield l2_agent(lab, host)
    for host in lab.network_hosts:
        for name, agent_type, options in (
            ("dhcp", constants.AGENT_TYPE_DHCP, {"enable_isolated_metadata": "true"}),
            ("l3", constants.AGENT_TYPE_L3, {"extension_drivers": _L3_EXTENSIONS}),
            ("metadata", constants.AGENT_TYPE_METADATA, _SIGNING),
        ):
            yield Agent(host, name, agent_type, {"DEFAULT": options})


def metadata_hosts(lab: Lab) -> tuple[Host, ...]:
    return lab.hosts if lab.has_ovn else lab.network_hosts


def agent_types(lab: Lab, host: Host) -> dict[str, str]:
    """What the server lists each of the host's daemons as. The first is the one that wires VMs."""
    ours = {agent.name: agent.agent_type for agent in agents(lab) if agent.host == host}
    if not lab.has_ovn:
        return ours
    role = "Controller Gateway" if host in lab.network_hosts else "Controller"
    return {"ovn-controller": f"OVN {role} agent", **ours}


def _ovn_metadata_agent(lab: Lab, host: Host) -> Agent:
    ini: _Ini = {
        "DEFAULT": _SIGNING,
        "ovn": {
            "ovn_sb_connection": ovn.SOUTHBOUND,
            "ovsdb_probe_interval": ovn.PROBE_MILLISECONDS,
        },
        "ovs": {"ovsdb_connection": f"unix:{lab.folder(host.name)}/db.sock"},
    }
    return Agent(host, "ovn-metadata", constants.AGENT_TYPE_OVN_METADATA, ini)


def l2_agent(lab: Lab, host: Host) -> Agent:
    agent = {"datapath": host.datapath, "extensions": "qos"}
    if host.datapath == "linuxbridge":
        mappings = ",".join(f"{name}:{name}" for name in PHYSICAL_NETWORKS)
        ini = {
            "agent": agent,
            "linux_bridge": {"physical_interface_mappings": mappings},
            "vxlan": {"local_ip": host.tunnel_address},
        }
        return Agent(host, "l2", constants.AGENT_TYPE_LINUXBRIDGE, ini)
    ini = {
        "agent": {**agent, "tunnel_types": "vxlan,gre,geneve"},
        "ovs": {
            "ovsdb_connection": f"unix:{lab.folder(host.name)}/db.sock",
            "datapath_type": "netdev",
            "local_ip": host.tunnel_address,
            "copy_routes": "true",
            "bridge_mappings": ",".join(f"{name}:br-{name}" for name in PHYSICAL_NETWORKS),
        },
    }
    return Agent(host, "l2", constants.AGENT_TYPE_OVS, ini)


def start_broker(lab: Lab) -> Daemon:
    """In the controller's namespace its ports, and Erlang's, clash with no other broker's."""
    folder = lab.folder(CONTROLLER) / "rabbitmq"
    folder.mkdir(exist_ok=True)
    (folder / "rabbitmq.conf").write_text("loopback_users = none\n")
    (folder / "plugins").write_text("[].\n")
    environment = {
        "HOME": str(folder),
        "ERL_CRASH_DUMP": str(folder / "erl_crash.dump"),
        "RABBITMQ_NODENAME": "rabbit@localhost",
        "RABBITMQ_CONF_ENV_FILE": os.devnull,
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder),
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_LOGS": "-",
        # Idle schedulers would spin, on a machine that all the hosts share.
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 2 +sbwt none +sbwtdcpu none +sbwtdio none",
    }
    program = _DEBIAN_RABBITMQ if _DEBIAN_RABBITMQ.exists() else "rabbitmq-server"
    broker = Daemon(lab, CONTROLLER, "rabbitmq")
    broker.start([*machines.enter(lab, CONTROLLER), program], environment)
    return broker


def broker_listens(lab: Lab) -> bool:
    sockets = machines.inside(lab, CONTROLLER).run("ss", "-Hltn", f"sport = :{_AMQP_PORT}")
    return bool(sockets)


def listen(lab: Lab) -> socket.socket:
    """The API's socket: made on this machine's loopback, and served from the controller."""
    try:
        return socket.create_server(("127.0.0.1", lab.port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise LabError(
            f"cannot listen on 127.0.0.1:{lab.port}: {reason}; choose another with --port"
        ) from None


def start_server(lab: Lab, listener: socket.socket, keep_ini: bool = False) -> Daemon:
    server = Daemon(lab, CONTROLLER, "server")
    own = _server_on_ovn(lab) if lab.has_ovn else _server_with_agents(lab)
    ini = _write_ini(lab, server, keep_ini, _SERVER, {"DEFAULT": {"bind_port": lab.port}}, own)
    server.start([*machines.enter(lab, CONTROLLER), ml2(), "serve", ini], listener=listener)
    return server


def _server_with_agents(lab: Lab) -> _Ini:
    return {"DEFAULT": {"dhcp_agents_per_network": len(lab.network_hosts)}}


def _server_on_ovn(lab: Lab) -> _Ini:
    """By their sockets' files, a command outside the lab reaches the databases too."""
    sockets = {
        f"ovn_{db}_connection": f"unix:{machines.ovn_socket(lab, db)}" for db in ("nb", "sb")
    }
    return {
        "DEFAULT": {"service_plugins": "qos,trunk,ovn-router,port_forwarding", **_METADATA},
        "ml2": {"mechanism_drivers": "ovn", "project_network_types": "geneve"},
        "ml2_type_geneve": {"max_header_size": 38},
        "ovn": {**sockets, "ovn_metadata_enabled": "true"},
    }


def start_nova(lab: Lab, host: Host) -> None:
    words = [*machines.enter(lab, host.name), sys.executable, "-I", nova.__file__]
    Daemon(lab, host.name, "nova").start(words)


def start_agent(lab: Lab, agent: Agent, keep_ini: bool = False) -> Daemon:
    daemon = Daemon(lab, agent.host.name, agent.name)
    shared: _Ini = {"DEFAULT": _METADATA, "agent": {"report_interval": 5}}
    ini = _write_ini(lab, daemon, keep_ini, shared, agent.ini)
    daemon.start([*machines.enter(lab, agent.host.name), ml2(), "agent", agent.name, ini])
    return daemon


def ml2() -> str:
    """The ml2 command of this installation."""
    folders = (sysconfig.get_path("scripts"), os.path.dirname(sys.argv[0]), *os.get_exec_path())
    if not (path := shutil.which("ml2", path=os.pathsep.join(filter(None, folders)))):
        raise LabError("the ml2 command is not on PATH; install ml2core with pip")
    return os.path.abspath(path)


def _write_ini(lab: Lab, daemon: Daemon, keep: bool, *parts: _Ini) -> str:
    """Return the argument that names the file. `keep` keeps an existing file, with its edits."""
    common: dict[str, object] = {"host": daemon.machine, "state_path": lab.folder(daemon.machine)}
    if not lab.has_ovn:
        common["transport_url"] = f"rabbit://guest:guest@{CONTROLLER_ADDRESS}:{_AMQP_PORT}/"
    sections: dict[str, dict[str, object]] = {"DEFAULT": common}
    for part in parts:
        for section, options in part.items():
            sections.setdefault(section, {}).update(options)
    lines = []
    for section, options in sections.items():
        lines += [f"[{section}]", *(f"{name} = {value}" for name, value in options.items()), ""]
    path = daemon.log.with_suffix(".ini")
    if not (keep and path.exists()):
        path.write_text("\n".join(lines))
    return f"--config-file={path}"
