"""Practising failure: a daemon is stopped, or a host cut off."""

import contextlib
import json
import signal

import pytest

from ml2core.lab import daemons, processes
from ml2core.lab.layout import CONTROLLER
from tests.processes import eventually

from .harness import Cloud, ml2_lab, running_lab
from .routed import OUTSIDE

pytestmark = pytest.mark.packets


def run(cloud, *words):
    done = ml2_lab(cloud.lab.directory, *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def host_status(cloud, name):
    hosts = json.loads(run(cloud, "status", "--json"))["hosts"]
    return next(host for host in hosts if host["name"] == name)


def test_a_daemon_is_stopped_started_and_restarted(cloud):
    daemon = processes.Daemon(cloud.lab, "lb2", cloud.wirer)
    cloud.cleanup.callback(daemons.start, cloud.lab, "lb2", daemon.name)
    assert "was running" in run(cloud, "start", "lb2", daemon.name)
    processes.send([daemon.pid], signal.SIGSTOP)
    assert "has stopped" in run(cloud, "stop", "lb2", daemon.name)
    assert f"{daemon.name} stopped" in run(cloud, "status")
    assert "was not running" in run(cloud, "stop", "lb2", daemon.name)
    assert "has started" in run(cloud, "start", "lb2", daemon.name)
    first = daemon.pid
    run(cloud, "restart", "lb2", daemon.name, "--kill")
    assert daemon.pid not in (first, None) and not processes.birth(first)
    network = cloud.network()
    one, other = cloud.vm(network, "lb2"), cloud.vm(network, "ovs2")
    eventually(lambda: one.pings(other.address))


def test_a_restart_reads_an_edited_ini_file_and_names_a_fault_in_it(cloud):
    ini = cloud.lab.folder(CONTROLLER) / "server.ini"
    text = ini.read_text()
    with cloud.killed(CONTROLLER, "server"):
        ini.write_text(text + "[DEFAULT]\nagent_down_time = soon\n")
        refused = ml2_lab(cloud.lab.directory, "start", CONTROLLER, "server")
        assert refused.returncode == 1 and "agent_down_time" in refused.stderr
        ini.write_text(text + "[DEFAULT]\nbase_mac = 02:aa:bb:00:00:00\n")
        run(cloud, "restart", CONTROLLER, "server")
        port = cloud.create("ports", network_id=cloud.network()["id"])
        assert port["mac_address"].startswith("02:aa:bb:")
        run(cloud, "stop", CONTROLLER, "server")


def test_a_host_is_cut_off_in_part_or_whole_and_catches_up(cloud):
    network, closed = cloud.network(), cloud.create("security-groups", name="closed")
    far, near = cloud.vm(network, "ovs2"), cloud.vm(network, "lb2")
    beside = cloud.vm(network, "lb2")
    eventually(lambda: far.pings(near.address) and near.pings(beside.address))
    cloud.cleanup.callback(run, cloud, "join", "lb2")

    run(cloud, "cut", "lb2", "--network", "management")
    near.update(security_groups=[closed["id"]])
    assert "cut off from management" in run(cloud, "status")
    assert far.pings(near.address), "the host cannot have heard of the change"

    run(cloud, "cut", "lb2")
    assert not far.pings(beside.address) and beside.pings(near.address)
    found = host_status(cloud, "lb2")
    assert (len(found["cut"]), found["healthy"]) == (4, False)

    run(cloud, "join", "lb2")
    eventually(lambda: far.pings(beside.address) and not far.pings(near.address), 90)
    eventually(lambda: host_status(cloud, "lb2")["healthy"], 90)


def test_what_the_lab_lacks_is_named(cloud):
    def said(*words):
        done = ml2_lab(cloud.lab.directory, *words)
        assert done.returncode == 1
        return done.stderr

    assert "it has lb1, lb2, ovs1, ovs2" in said("stop", "mars", "l2")
    assert f"lb1 has no daemon 'init'; it has {cloud.wirer}" in said("stop", "lb1", "init")
    assert "no host 'controller'" in said("cut", "controller")
    assert "it has management, " in said("cut", "lb1", "--network=underlay", "--network=wifi")
    assert host_status(cloud, "lb1")["cut"] == []


@pytest.mark.ovn_in_ci
def test_a_second_network_host_takes_over_from_one_that_is_cut_off(backend, tmp_path):
    hosts = dict.fromkeys(("n1", "n2", "compute"), "ovn" if backend == "ovn" else "linuxbridge")
    with running_lab(tmp_path.resolve(), hosts, ["n1", "n2"]) as lab, contextlib.ExitStack() as end:
        cloud = Cloud(lab, end)
        network = cloud.network(dhcp=True)
        [public] = cloud.api.find("networks", name="public")
        [subnet] = cloud.api.find("subnets", network_id=network["id"])
        body = {"router": {"external_gateway_info": {"network_id": public["id"]}}}
        path = f"routers/{cloud.api.request('POST', 'routers', body)['id']}"
        cloud.api.request("PUT", f"{path}/add_router_interface", {"subnet_id": subnet["id"]})
        vm = cloud.vm(network, "compute")
        end.callback(
            cloud.api.request, "PUT", f"{path}/remove_router_interface", {"subnet_id": subnet["id"]}
        )

        def is_gateway(host):
            seen = cloud.capture_wire("public", host, "-Qin", "icmp")
            return vm.pings(OUTSIDE) & ("echo request" in seen())

        [first] = eventually(lambda: list(filter(is_gateway, ("n1", "n2"))))
        run(cloud, "cut", first)
        eventually(lambda: vm.pings(OUTSIDE), 90)
        eventually(lambda: is_gateway("n2" if first == "n1" else "n1"))
        assert cloud.vm(network, "compute").lease["router"] == "10.0.0.1"
        assert [host_status(cloud, name)["network_host"] for name in hosts] == [True, True, False]
