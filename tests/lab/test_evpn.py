"""examples/evpn: a host behind FRR, which knows nothing of ml2core, reaches the lab's VMs."""

import contextlib
import shutil
import sys
from pathlib import Path

import pytest

from ml2core.api.commands import Commands
from ml2core.journal.backlog import Backlog
from ml2core.lab import machines, services
from ml2core.lab.layout import CONTROLLER, CONTROLLER_ADDRESS, MANAGEMENT, UNDERLAY
from ml2core.lab.processes import Daemon
from tests.processes import ROOT, eventually, run

pytestmark = [pytest.mark.packets, pytest.mark.agents_only("it needs l2population")]

SPEAKER, ROUTER = f"{UNDERLAY}.201", f"{UNDERLAY}.202"
GUEST_MAC, GUEST_ADDRESS = "02:00:00:00:02:02", "10.0.0.202"
# Too large for a label of 20 bits, or for a route distinguisher that holds an address.
VNI = 2_000_000
FLOOD = "00:00:00:00:00:00"
FRR_SCRATCH = Path("/var/tmp/frr")

GOBGP = f"""
[global.config]
as = 65000
router-id = "{SPEAKER}"
[[neighbors]]
config = {{ neighbor-address = "{ROUTER}", peer-as = 65000 }}
afi-safis = [{{ config = {{ afi-safi-name = "l2vpn-evpn" }} }}]
"""
AGENT = f"""
[DEFAULT]
transport_url = rabbit://guest:guest@{CONTROLLER_ADDRESS}:5672/
[agent]
report_interval = 1
repair_interval = 2
resync_interval = 3600
"""
FRR = f"""
router bgp 65000
 bgp router-id {ROUTER}
 no bgp default ipv4-unicast
 neighbor {SPEAKER} remote-as 65000
 neighbor {SPEAKER} timers connect 1
 address-family l2vpn evpn
  neighbor {SPEAKER} activate
  advertise-all-vni
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The example, installed where the programs that the test starts find it."""
    assert shutil.which("gobgpd") and shutil.which("vtysh"), "install gobgpd and frr"
    source = shutil.copytree(ROOT / "examples/evpn", tmp_path / "source")
    run(sys.executable, "-m", "pip", "install", "--target", tmp_path / "site", source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return tmp_path / "site"


@contextlib.contextmanager
def server_with_the_driver(cloud, backlog):
    def restart():
        with cloud.killed(CONTROLLER, "server"):
            pass

    drivers = "openvswitch,linuxbridge,l2population,evpn"
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(services._SERVER["ml2"], "mechanism_drivers", drivers)
            restart()
        yield
    finally:
        for agent in cloud.api.find("agents", agent_type="EVPN agent"):
            cloud.delete("agents", agent["id"])
        # Once the driver is off, a call that it is still owed would stay in the journal.
        eventually(lambda: "evpn" not in backlog.drivers())
        restart()


def add_machine(cloud, name, **addresses):
    """`addresses` are by the lab's switch."""
    machines.add(cloud.lab, name)
    cloud.cleanup.callback(Commands().run, "ip", "netns", "delete", cloud.lab.namespace(name))
    machine = cloud.machine(name)
    for switch, address in addresses.items():
        port = f"{name}-{switch[0]}"
        machines.wire(cloud.lab, name, switch, CONTROLLER, port)
        cloud.machine(CONTROLLER).run("ip", "link", "set", port, "master", switch, "up")
        ip(machine, f"address add {address}/24 dev {switch}", f"link set {switch} up")
    return machine


def ip(machine, *commands):
    for command in commands:
        machine.run("ip", *command.split())


def start(machine, name, *words):
    lab = machine.cloud.lab
    daemon = Daemon(lab, machine.name, name)
    daemon.start([*machines.enter(lab, machine.name), *words])
    machine.cloud.cleanup.callback(daemon.stop)
    return daemon


def guest_behind_frr(cloud):
    router, guest = add_machine(cloud, "frr", underlay=ROUTER), add_machine(cloud, "guest")
    machines.wire(cloud.lab, "guest", "eth0", "frr", "guest0")
    ip(
        guest,
        f"link set eth0 address {GUEST_MAC} mtu 1450 up",
        f"address add {GUEST_ADDRESS}/24 dev eth0",
    )
    ip(
        router,
        "link add br0 up type bridge",
        "link set guest0 master br0 up",
        f"link add vx0 up master br0 type vxlan id {VNI} local {ROUTER} dstport 4789 nolearning",
        "link set vx0 type bridge_slave learning off neigh_suppress on",
        f"neigh add {GUEST_ADDRESS} lladdr {GUEST_MAC} dev br0 nud permanent",
    )
    if not FRR_SCRATCH.exists():
        # It would belong to root, and be in the way of an FRR that runs as its own user.
        cloud.cleanup.callback(shutil.rmtree, FRR_SCRATCH, ignore_errors=True)
    folder = cloud.lab.folder("frr")
    for name, text in (("zebra", ""), ("bgpd", FRR)):
        (folder / f"{name}.conf").write_text(text)
        files = ["-f", folder / f"{name}.conf", "-i", folder / f"{name}.lock"]
        sockets = ["-z", folder / "zserv", "--vty_socket", folder, "-P", 0]
        # FRR insists on the group of its console, which root is not in.
        account = ["-u", "root", "-g", "frrvty", "--log", "stdout"]
        start(router, name, f"/usr/lib/frr/{name}", *files, *sockets, *account)
        eventually((folder / "zserv").exists)
    return router, guest


def tunnelled(machine):
    """Each MAC that the machine sends through a tunnel, with the endpoint."""
    lines = map(str.split, machine.run("bridge", "fdb", "show").splitlines())
    return {(words[0], words[words.index("dst") + 1]) for words in lines if "dst" in words}


def test_a_host_behind_frr_reaches_vms_across_the_speakers_restarts(cloud, server, site, tmp_path):
    def start_gobgp():
        api = "--api-hosts=127.0.0.1:50051"
        return start(
            speaker, "gobgpd", "gobgpd", "-f", tmp_path / "gobgp.toml", api, "--pprof-disable"
        )

    def start_agent():
        return start(speaker, "evpn", site / "bin/ml2-evpn", "--config-file", tmp_path / "evpn.ini")

    def expect_routes(**vms):
        wanted = {
            (mac, cloud.lab.host(host).tunnel_address)
            for host, vm in vms.items()
            for mac in (vm.port["mac_address"], FLOOD)
        }
        eventually(lambda: tunnelled(router) == wanted, 90)
        for vm in vms.values():
            assert vm.port["mac_address"] in router.run("ip", "neigh", "show", vm.address)
            eventually(lambda vm=vm: guest.pings(vm.address))

    cloud.cleanup.enter_context(server_with_the_driver(cloud, Backlog(server.database)))
    network = cloud.network("vxlan", **{"provider:segmentation_id": VNI})
    anyone = cloud.create("security-groups")
    cloud.create("security-group-rules", security_group_id=anyone["id"], direction="ingress")
    first = cloud.vm(network, "lb1", security_groups=[anyone["id"]])
    router, guest = guest_behind_frr(cloud)
    assert not guest.pings(first.address)

    speaker = add_machine(cloud, "speaker", underlay=SPEAKER, management=f"{MANAGEMENT}.201")
    (tmp_path / "gobgp.toml").write_text(GOBGP)
    (tmp_path / "evpn.ini").write_text(AGENT)
    gobgp, agent = start_gobgp(), start_agent()
    expect_routes(lb1=first)
    eventually(lambda: (GUEST_MAC, ROUTER) in tunnelled(cloud.machine("lb1")))

    second = cloud.vm(network, "ovs2", security_groups=[anyone["id"]])
    expect_routes(lb1=first, ovs2=second)

    # The agent misses a delete and a move.
    agent.stop()
    cloud.delete("ports", second.port["id"])
    first = cloud.plug(first.port, "lb2")
    start_agent()
    expect_routes(lb2=first)

    gobgp.stop()
    eventually(lambda: not tunnelled(router))
    eventually(lambda: not guest.pings(first.address))
    start_gobgp()
    expect_routes(lb2=first)

    ip(router, "link delete vx0")
    eventually(lambda: not tunnelled(cloud.machine("lb2")))
