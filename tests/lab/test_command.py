"""The ml2 lab command itself."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from ml2core.cli.main import main
from ml2core.lab import cables, processes, services, status
from ml2core.lab.layout import Lab, Site
from tests.processes import eventually, free_port

from .harness import Cloud, ml2_lab


def refusal(capsys, directory, command, *words):
    assert main(["lab", command, "--dir", str(directory), *words]) == 1
    return capsys.readouterr().err


@pytest.fixture(autouse=True)
def _keep_signal_handler():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--host", "h1"], "--host h1=linuxbridge or --host h1=openvswitch"),
        (["--host", "h1=vpp"], "--host h1=linuxbridge or --host h1=openvswitch"),
        (["--host", "../h1=linuxbridge"], "cannot name a host"),
        (["--host", "a\nb=linuxbridge"], "cannot name a host"),
        (["--host", "controller=linuxbridge"], "choose another name"),
        (["--host", "a=linuxbridge", "--host", "a=openvswitch"], "--host a is given twice"),
        (["--host", "a=ovn", "--host", "b=openvswitch"], "give ovn to every --host or to none"),
        (["--network-host", "h3"], "no host 'h3'; it has h1, h2"),
        (["--port", "70000"], "--port must be from 1 to 65535"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_made(tmp_path, capsys, words, said):
    assert said in refusal(capsys, tmp_path / "lab", "up", *words)
    assert not (tmp_path / "lab").exists()


def test_missing_root_and_missing_packages_are_named_together(tmp_path, capsys, monkeypatch):
    for tool in ("ip", "bridge", "tc", "ss", "nft", "conntrack", "ethtool", "ping", "ovs-vsctl"):
        (tmp_path / tool).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    said = refusal(capsys, tmp_path / "lab", "up")
    assert "needs root" in said
    assert "apt-get install dnsmasq-base haproxy udhcpc openvswitch-switch rabbitmq-server`" in said


def test_status_says_that_there_is_no_lab(tmp_path, capsys):
    assert "start one with `ml2 lab up`" in refusal(capsys, tmp_path, "status")


def leftovers(site):
    """Found without the lab's own way of finding them."""
    namespaces = [name for name in os.listdir("/run/netns") if name.startswith(site.id)]
    commands = []
    for path in Path("/proc").glob("[0-9]*/mountinfo"):
        with contextlib.suppress(OSError):
            command = path.with_name("cmdline").read_bytes()
            if os.fsencode(site.directory) in command + path.with_name("environ").read_bytes():
                commands.append(command)
    return namespaces, commands


def own_devices():
    return sorted(os.listdir("/sys/class/net"))


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path.resolve() / "my lab")
    yield site
    ml2_lab(site.directory, "down", check=True)


@pytest.mark.packets
@pytest.mark.agents_only("the second lab is the default one")
def test_a_second_lab_runs_beside_the_first_and_leaves_nothing_after_a_crash(cloud, site):
    def run(*words):
        done = ml2_lab(site.directory, *words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    devices, port = own_devices(), free_port()
    assert f"OS_ENDPOINT=http://127.0.0.1:{port}" in run("up", "--port", port)
    assert "a lab is up" in ml2_lab(site.directory, "up", "--port", free_port()).stderr
    second = Cloud(Lab.load(site.directory), contextlib.ExitStack())
    network = second.network(dhcp=True, name="red")
    for name, host, address in (("vm1", "h1", "10.0.0.11"), ("vm2", "h2", "10.0.0.12")):
        addresses = [{"ip_address": address}]
        second.create("ports", network_id=network["id"], name=name, fixed_ips=addresses)
        assert address in run("plug", name, "--host", host)
    run("exec", "vm1", "--", "ping", "-c1", "-w10", "10.0.0.12")
    assert run("exec", "vm1", "--", "echo", "--dir", "--", "x") == "--dir -- x\n"
    assert ml2_lab(site.directory, "exec", "vm1", "--", "sh", "-c", "exit 7").returncode == 7
    assert "br-int" in run("exec", "h2", "--", "ovs-vsctl", "list-br")
    for machine in ("h1", "h2", "controller"):
        assert "default" not in run("exec", machine, "--", "ip", "route")
    assert own_devices() == devices

    drawing = run("status")
    assert all(part in drawing for part in ("h1  linuxbridge", "red  vxlan", "10.0.0.12  ACTIVE"))
    found = json.loads(run("status", "--json"))
    processes.send(found["processes"].values(), signal.SIGKILL)
    processes.send(found["hosts"][1]["processes"].values(), signal.SIGKILL)
    eventually(lambda: "dhcp stopped" in run("status"))
    run("exec", "vm1", "--", "true")

    (site.directory / "notes").write_text("mine")
    assert all(leftovers(site))
    run("down")
    assert leftovers(site) == ([], [])
    assert os.listdir(site.directory) == ["notes"]
    socket.create_server(("127.0.0.1", port)).close()
    assert "no lab" in run("down")
    assert cloud.vm(cloud.network(dhcp=True), "lb1").lease


@pytest.mark.packets
def test_status_names_what_is_wrong_with_a_host(cloud):
    def wrong():
        hosts = status.gather(cloud.lab)["hosts"]
        return {
            (host["name"], name, state)
            for host in hosts
            for name, state in host["states"].items()
            if state != "up" and not host["healthy"]
        }

    cloud.vm(cloud.network(), "ovs2")
    eventually(lambda: not wrong())
    with contextlib.ExitStack() as trouble:
        cables.cut(cloud.lab, cloud.lab.host("lb2"), ["management"])
        trouble.callback(cables.join, cloud.lab, cloud.lab.host("lb2"))
        frozen = [processes.Daemon(cloud.lab, "lb1", cloud.wirer).pid]
        processes.send(frozen, signal.SIGSTOP)
        trouble.callback(processes.send, frozen, signal.SIGCONT)
        trouble.enter_context(cloud.killed("ovs2", "ovs-vswitchd"))
        expected = {
            ("lb1", cloud.wirer, "frozen"),
            ("lb2", cloud.wirer, "silent"),
            ("ovs2", "ovs-vswitchd", "stopped"),
        }
        if cloud.lab.has_ovn:
            # It is heard through the host's ovn-controller.
            expected |= {(host, "ovn-metadata", "silent") for host in ("lb1", "lb2")}
        eventually(lambda: wrong() == expected, 60)
        drawing = ml2_lab(cloud.lab.directory, "status").stdout
        assert all(f"{name} {state}" in drawing for _, name, state in expected)
        assert "its host is not healthy" in drawing
    eventually(lambda: not wrong(), 90)


@pytest.mark.packets
def test_down_clears_away_a_start_that_was_killed_and_lost_its_folder(site):
    words = ["lab", "up", "--dir", site.directory, "--port", str(free_port())]
    with subprocess.Popen([services.ml2(), *words], stderr=sys.stderr) as starting:
        eventually(site.folder("h2").joinpath("ovs-vswitchd.pid").exists, 100)
        starting.kill()
    site.directory.rename(site.directory.with_name("moved"))
    assert all(leftovers(site))
    ml2_lab(site.directory, "down", check=True)
    assert leftovers(site) == ([], [])


@pytest.mark.packets
def test_a_port_in_use_is_named(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = ml2_lab(site.directory, "up", "--port", taken.getsockname()[1]).stderr
    assert "choose another with --port" in said
    assert leftovers(site) == ([], [])


@pytest.mark.packets
def test_plug_and_exec_say_what_is_wrong(cloud):
    def said(*words):
        done = ml2_lab(cloud.lab.directory, *words)
        assert done.returncode == 1
        return done.stderr

    network = cloud.network(None if cloud.lab.has_ovn else "gre")
    for name in ("twin", "twin", "single"):
        cloud.create("ports", network_id=network["id"], name=name)
    assert "there is no port 'nobody'" in said("plug", "nobody", "--host", "lb1")
    assert "several ports are called 'twin'" in said("plug", "twin", "--host", "lb1")
    assert "it has lb1, lb2, ovs1, ovs2" in said("plug", "single", "--host", "mars")
    if cloud.lab.has_ovn:
        [single] = cloud.api.find("ports", name="single")
        cloud.update("ports", single["id"], **{"binding:vnic_type": "smart-nic"})
    reason = "smart-nic" if cloud.lab.has_ovn else "does not carry gre"
    assert reason in said("plug", "single", "--host", "lb1")
    assert "is not plugged" in said("exec", "single", "--", "true")
