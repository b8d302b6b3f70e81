"""The lab's machines and the wires between them. No device touches the real machine's network."""

from collections.abc import Sequence

from ml2core.api.commands import Commands

from .layout import (
    CONTROLLER,
    CONTROLLER_ADDRESS,
    MANAGEMENT,
    OUTSIDE,
    OUTSIDE_ADDRESSES,
    PHYSICAL_NETWORKS,
    Host,
    Lab,
    LabError,
    Site,
)
from .processes import Daemon, mark

#: Each is a bridge on the controller, and an interface of the same name on every host.
_SWITCHES = ("management", "underlay", *PHYSICAL_NETWORKS)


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


def add(site: Site, machine: str) -> None:
    site.folder(machine).mkdir(parents=True, exist_ok=True)
    Commands().run("ip", "netns", "add", site.namespace(machine))
    _ip(site, machine, ("link", "set", "dev", "lo", "up"))


def wire(site: Site, machine: str, device: str, switch_machine: str, switch_device: str) -> None:
    """Join two machines with a cable, and leave its ends down."""
    peer = ("peer", "name", switch_device, "netns", site.namespace(switch_machine))
    _ip(site, machine, ("link", "add", "name", device, "type", "veth", *peer))
    # A veth leaves checksums to the hardware, and Open vSwitch in user space does not add them.
    inside(site, machine).run("ethtool", "--offload", device, "tx", "off")


def build_controller(lab: Lab) -> None:
    add(lab, CONTROLLER)
    _silence(lab, CONTROLLER, "default")
    bridge = ("up", "type", "bridge", "mcast_snooping", 0)
    _ip(
        lab,
        CONTROLLER,
        # With an address of its own, a bridge keeps it as ports come and go.
        *(
            ("link", "add", "name", name, "address", f"02:00:00:00:00:{n:02x}", *bridge)
            for n, name in enumerate(_SWITCHES, 1)
        ),
        ("address", "add", f"{CONTROLLER_ADDRESS}/24", "dev", "management"),
    )


def build_outside(lab: Lab) -> None:
    add(lab, OUTSIDE)
    _connect(lab, OUTSIDE, "eth0", "public", 0)
    ipv4, ipv6 = OUTSIDE_ADDRESSES
    _ip(lab, OUTSIDE, ("address", "add", ipv4, "dev", "eth0"))
    _ip(lab, OUTSIDE, ("address", "add", ipv6, "dev", "eth0", "nodad"))


def build_host(lab: Lab, host: Host) -> None:
    add(lab, host.name)
    for switch in _SWITCHES:
        _connect(lab, host.name, switch, switch, host.number)
    _boot(lab, host)
    if host.datapath == "openvswitch":
        _start_openvswitch(lab, host)
    underlay = "br-underlay" if host.datapath == "openvswitch" else "underlay"
    _silence(lab, host.name, underlay, *_SWITCHES)
    _ip(
        lab,
        host.name,
        ("address", "add", f"{MANAGEMENT}.{host.number}/24", "dev", "management"),
        ("address", "add", f"{host.tunnel_address}/24", "dev", underlay),
        ("link", "set", "dev", underlay, "up"),
    )


def introduce(lab: Lab, host: Host) -> None:
    """In user space, Open vSwitch would spend a tunnel's first packet on finding the other host."""
    if host.datapath == "openvswitch":
        commands = inside(lab, host.name)
        commands.run("ovs-appctl", "tnl/neigh/aging", 3600)
        for other in set(lab.hosts) - {host}:
            commands.run("ping", "-c1", "-w20", other.tunnel_address)


def _environment(site: Site, machine: str) -> dict[str, str]:
    folders = ("OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR")
    return {**mark(site), **dict.fromkeys(folders, str(site.folder(machine)))}


def _ip(site: Site, machine: str, *lines: Sequence[object]) -> None:
    if errors := inside(site, machine).batch("ip", lines):
        raise LabError(f"on {machine}: {errors[min(errors)]}")


def _silence(lab: Lab, machine: str, *devices: str) -> None:
    """Keep switches and hosts from speaking IPv6 on the networks that they carry."""
    settings = (f"net.ipv6.conf.{device}.disable_ipv6=1" for device in devices)
    inside(lab, machine).run("sysctl", "--ignore", *settings)


def _connect(lab: Lab, machine: str, device: str, switch: str, number: int) -> None:
    port = f"{switch}-{number}"
    wire(lab, machine, device, CONTROLLER, port)
    _ip(lab, CONTROLLER, ("link", "set", "dev", port, "master", switch, "up"))
    _ip(lab, machine, ("link", "set", "dev", device, "up"))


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
        _ip(lab, host.name, ("link", "set", "dev", switch, "arp", "off"))


def start_ovsdb_server(lab: Lab, host: Host) -> None:
    path = lab.folder(host.name) / "db.sock"
    path.unlink(missing_ok=True)
    words = ("ovsdb-server", "--remote=punix:db.sock", "--pidfile", "-vsyslog:off")
    database = Daemon(lab, host.name, "ovsdb-server")
    database.start([*enter(lab, host.name), *words])
    database.wait_for(path.exists)


def start_vswitchd(lab: Lab, host: Host) -> None:
    """It gets its routes from the L2 agent: see `[ovs] copy_routes`."""
    words = (
        "ovs-vswitchd",
        "--disable-system",
        "--disable-system-route",
        "--pidfile",
        "-vsyslog:off",
    )
    Daemon(lab, host.name, "ovs-vswitchd").start([*enter(lab, host.name), *words])
