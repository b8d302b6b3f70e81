"""The lab's machines and the wires between them. No device touches the real machine's network."""

from collections.abc import Sequence
from pathlib import Path

from ml2core.api.commands import Commands

from .layout import (
    CONTROLLER,
    CONTROLLER_ADDRESS,
    MANAGEMENT,
    NETWORKS,
    OUTSIDE,
    OUTSIDE_ADDRESSES,
    PHYSICAL_NETWORKS,
    Host,
    Lab,
    LabError,
    Site,
)
from .processes import Daemon, mark


def inside(site: Site, machine: str) -> Commands:
    """Runs tools in a machine's network namespace."""
    return Commands(site.namespace(machine), _environment(site, machine))


def enter(lab: Lab, machine: str) -> list[str]:
    """The words that run a command as a process of that machine."""
    variables = [f"{name}={value}" for name, value in _environment(lab, machine).items()]
    if machine not in (host.name for host in lab.hosts):
        return ["env", *variables, "ip", "netns", "exec", lab.namespace(machine)]
    if not (pid := Daemon(lab, machine, "init").pid):
        raise LabError(f"host {machine} has crashed; run `ml2 lab down` and `ml2 lab up`")
    return ["env", *variables, "nsenter", f"--target={pid}", "--net", "--mount", "--wd=.", "--"]


def ovn_socket(site: Site, database: str) -> Path:
    """Of OVN's database "nb" or "sb"."""
    return site.folder(CONTROLLER) / f"ovn{database}_db.sock"


def add(site: Site, machine: str) -> None:
    site.folder(machine).mkdir(parents=True, exist_ok=True)
    Commands().run("ip", "netns", "add", site.namespace(machine))
    ip(site, machine, ("link", "set", "dev", "lo", "up"))


def wire(site: Site, machine: str, device: str, switch_machine: str, switch_device: str) -> None:
    """Join two machines with a cable, and leave its ends down."""
    peer = ("peer", "name", switch_device, "netns", site.namespace(switch_machine))
    ip(site, machine, ("link", "add", "name", device, "type", "veth", *peer))
    # A veth leaves checksums to the hardware, and Open vSwitch in user space does not add them.
    inside(site, machine).run("ethtool", "--offload", device, "tx", "off")


def build_controller(lab: Lab) -> None:
    add(lab, CONTROLLER)
    _silence(lab, CONTROLLER, "default")
    bridge = ("up", "type", "bridge", "mcast_snooping", 0)
    ip(
        lab,
        CONTROLLER,
        # With an address of its own, a bridge keeps it as ports come and go.
        *(
            ("link", "add", "name", name, "address", f"02:00:00:00:00:{n:02x}", *bridge)
            for n, name in enumerate(NETWORKS, 1)
        ),
        ("address", "add", f"{CONTROLLER_ADDRESS}/24", "dev", "management"),
    )


def build_outside(lab: Lab) -> None:
    add(lab, OUTSIDE)
    _connect(lab, OUTSIDE, "eth0", "public", 0)
    ipv4, ipv6 = OUTSIDE_ADDRESSES
    ip(lab, OUTSIDE, ("address", "add", ipv4, "dev", "eth0"))
    ip(lab, OUTSIDE, ("address", "add", ipv6, "dev", "eth0", "nodad"))


def build_host(lab: Lab, host: Host) -> None:
    add(lab, host.name)
    for switch in NETWORKS:
        _connect(lab, host.name, switch, switch, host.number)
    _boot(lab, host)
    if host.has_openvswitch:
        _start_openvswitch(lab, host)
    underlay = "br-underlay" if host.has_openvswitch else "underlay"
    _silence(lab, host.name, underlay, *NETWORKS)
    ip(
        lab,
        host.name,
        ("address", "add", f"{MANAGEMENT}.{host.number}/24", "dev", "management"),
        ("address", "add", f"{host.tunnel_address}/24", "dev", underlay),
        ("link", "set", "dev", underlay, "up"),
    )


def introduce(lab: Lab, host: Host) -> None:
    """In user space, Open vSwitch would spend a tunnel's first packet on finding the other host."""
    if host.has_openvswitch:
        commands = inside(lab, host.name)
        commands.run("ovs-appctl", "tnl/neigh/aging", 3600)
        for other in set(lab.hosts) - {host}:
            commands.run("ping", "-c1", "-w20", other.tunnel_address)


def _environment(site: Site, machine: str) -> dict[str, str]:
    kinds = ("RUNDIR", "DBDIR", "LOGDIR", "SYSCONFDIR")
    folders = (f"{program}_{kind}" for program in ("OVS", "OVN") for kind in kinds)
    variables = {**mark(site), **dict.fromkeys(folders, str(site.folder(machine)))}
    # The caller's own would send OVN's tools to another cloud.
    return variables | {
        f"OVN_{db.upper()}_DB": f"unix:{ovn_socket(site, db)}" for db in ("nb", "sb")
    }


def ip(site: Site, machine: str, *lines: Sequence[object]) -> None:
    if errors := inside(site, machine).batch("ip", lines):
        raise LabError(f"on {machine}: {errors[min(errors)]}")


def _silence(lab: Lab, machine: str, *devices: str) -> None:
    """Keep switches and hosts from speaking IPv6 on the networks that they carry."""
    settings = (f"net.ipv6.conf.{device}.disable_ipv6=1" for device in devices)
    inside(lab, machine).run("sysctl", "--ignore", *settings)


def _connect(lab: Lab, machine: str, device: str, switch: str, number: int) -> None:
    port = f"{switch}-{number}"
    wire(lab, machine, device, CONTROLLER, port)
    ip(lab, CONTROLLER, ("link", "set", "dev", port, "master", switch, "up"))
    ip(lab, machine, ("link", "set", "dev", device, "up"))


def _boot(lab: Lab, host: Host) -> None:
    """Give the host a list of namespaces of its own, which lasts as long as this process.

    So its agents neither see nor clean up another host's, and theirs vanish with the lab.
    """
    init = Daemon(lab, host.name, "init")
    script = "mount -t tmpfs -o mode=755 tmpfs /run/netns && mount --make-shared /run/netns"
    script += " && echo booted && exec sleep infinity"
    init.start(["ip", "netns", "exec", lab.namespace(host.name), "sh", "-c", script])
    init.wait_for(lambda: "booted" in init.log.read_text())


def _start_openvswitch(lab: Lab, host: Host) -> None:
    commands = inside(lab, host.name)
    commands.run("ovsdb-tool", "create")
    start_ovsdb_server(lab, host)
    commands.run("ovs-vsctl", "--retry", "--no-wait", "init")
    start_vswitchd(lab, host)
    for switch in ("underlay", *PHYSICAL_NETWORKS):
        bridge = f"br-{switch}"
        commands.run(
            *("ovs-vsctl", "add-br", bridge, "--", "add-port", bridge, switch),
            *("--", "set", "Bridge", bridge, "datapath_type=netdev"),
        )
        # The kernel sees these frames too, and would answer ARP with the wrong MAC address.
        ip(lab, host.name, ("link", "set", "dev", switch, "arp", "off"))


def start_ovsdb_server(lab: Lab, host: Host) -> None:
    path = lab.folder(host.name) / "db.sock"
    path.unlink(missing_ok=True)
    words = ("ovsdb-server", "--remote=punix:db.sock", "--pidfile", "-vsyslog:off")
    database = Daemon(lab, host.name, "ovsdb-server")
    database.start([*enter(lab, host.name), *words])
    database.wait_for(path.exists)


def start_vswitchd(lab: Lab, host: Host) -> None:
    words = ["ovs-vswitchd", "--disable-system", "--pidfile", "-vsyslog:off"]
    if not lab.has_ovn:
        # It gets its routes from the L2 agent: see `[ovs] copy_routes`.
        words.append("--disable-system-route")
    Daemon(lab, host.name, "ovs-vswitchd").start([*enter(lab, host.name), *words])
