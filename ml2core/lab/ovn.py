"""OVN's part of a lab: its databases and daemons, and what a hypervisor does for it."""

import contextlib
from pathlib import Path

from ml2core.api.commands import CommandFailed
from ml2core.api.datapath import tap_name

from . import machines
from .layout import CONTROLLER, CONTROLLER_ADDRESS, PHYSICAL_NETWORKS, Host, Lab
from .processes import Daemon

#: Hosts reach it over the management network, so that a cut parts them from it.
SOUTHBOUND = f"tcp:{CONTROLLER_ADDRESS}:6642"
#: How soon a host that was cut off notices that its connection is dead.
PROBE_MILLISECONDS = 10_000
_SCHEMAS = Path("/usr/share/ovn")


def start(lab: Lab) -> None:
    for database in ("nb", "sb"):
        start_database(lab, database)
    start_northd(lab)
    for host in lab.hosts:
        _make_chassis(lab, host)
        start_controller(lab, host)


def start_database(lab: Lab, database: str) -> None:
    """`database` is "nb" or "sb". If its file is missing it starts empty."""
    path, commands = machines.ovn_socket(lab, database), machines.inside(lab, CONTROLLER)
    file = path.with_suffix(".db")
    if not file.exists():
        commands.run("ovsdb-tool", "create", file, _SCHEMAS / f"ovn-{database}.ovsschema")
    remotes = [f"--remote=punix:{path.name}", f"--unixctl={path.stem}.ctl"]
    if database == "sb":
        remotes.append(f"--remote=ptcp:6642:{CONTROLLER_ADDRESS}")
    path.unlink(missing_ok=True)
    daemon = _start(lab, CONTROLLER, f"ovn-{database}", "ovsdb-server", file, *remotes)
    daemon.wait_for(path.exists)
    commands.run(f"ovn-{database}ctl", "init")


def start_northd(lab: Lab) -> None:
    _start(lab, CONTROLLER, "ovn-northd", "ovn-northd", "--pidfile")


def _make_chassis(lab: Lab, host: Host) -> None:
    settings = {
        "system-id": host.name,
        "hostname": host.name,
        "ovn-remote": SOUTHBOUND,
        "ovn-remote-probe-interval": PROBE_MILLISECONDS,
        # After a restart it would otherwise replace its flows before it has worked them all out.
        "ovn-ofctrl-wait-before-clear": 3000,
        "ovn-encap-type": "geneve",
        "ovn-encap-ip": host.tunnel_address,
        "ovn-bridge-datapath-type": "netdev",
        "ovn-bridge-mappings": ",".join(f"{name}:br-{name}" for name in PHYSICAL_NETWORKS),
    }
    if host in lab.network_hosts:
        settings["ovn-cms-options"] = "enable-chassis-as-gw"
    words = (f'external_ids:{key}="{value}"' for key, value in settings.items())
    machines.inside(lab, host.name).run("ovs-vsctl", "set", "Open_vSwitch", ".", *words)


def start_controller(lab: Lab, host: Host) -> None:
    _start(lab, host.name, "ovn-controller", "ovn-controller", "--pidfile")


def attach(lab: Lab, host_name: str, port_id: str, mtu: int) -> None:
    """Put a VM's tap device on the bridge, as Nova does. In other labs the L2 agent does it."""
    commands, tap = machines.inside(lab, host_name), tap_name(port_id)
    # The switch gets a copy of each frame, and the host must ignore its own.
    deaf = (f"net.ipv4.conf.{tap}.rp_filter=1", f"net.ipv6.conf.{tap}.disable_ipv6=1")
    commands.run("sysctl", "--ignore", *deaf)
    commands.run("ip", "link", "set", "dev", tap, "mtu", mtu, "arp", "off", "up")
    label = ("set", "Interface", tap, f"external_ids:iface-id={port_id}")
    commands.run("ovs-vsctl", "--no-wait", "--may-exist", "add-port", "br-int", tap, "--", *label)


def detach(lab: Lab, host_name: str, port_id: str) -> None:
    # The host's ovsdb-server may have been stopped.
    with contextlib.suppress(CommandFailed):
        words = ("ovs-vsctl", "--no-wait", "--if-exists", "del-port", tap_name(port_id))
        machines.inside(lab, host_name).run(*words)


def _start(lab: Lab, machine: str, name: str, *words: object) -> Daemon:
    daemon = Daemon(lab, machine, name)
    daemon.start([*machines.enter(lab, machine), *words, "-vsyslog:off"])
    return daemon
