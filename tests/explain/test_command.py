"""The command's two forms, as an operator types them."""

import subprocess

import pytest

from ml2core.api import constants


def address(port):
    return port["fixed_ips"][0]["ip_address"]


def test_ports_that_differ_are_explained_differently(scene, ml2):
    scene.vm("bare", scene.red, security_groups=[])
    scene.guard()
    web, bare, db = (ml2(name).text for name in ("web", "bare", "db"))
    assert "ingress: IPv4 any protocol from the members of group 'default'" in web
    assert "The Open vSwitch agent on h1 is alive." in web
    assert "The router 'r1' runs on h1." in web and "no DHCP agent serves" in web
    assert "It has no security group" in bare and "firewall" not in bare
    assert "firewall group 'wall' guards" in db and "ingress: deny everything" in db
    found = ml2("web", "--json").json
    assert (found["status"], found["host"], found["kind"]) == ("ACTIVE", "h1", "port")
    assert found["router_hosts"] == {scene.router["id"]: ["h1"]}


def test_every_kind_of_subject(scene, ml2):
    cloud = scene.cloud
    dhcp = cloud.agent("h2", constants.AGENT_TYPE_DHCP)
    [agent] = cloud.search("agent", "agent_type=DHCP agent")
    cloud.call("POST", f"agents/{agent['id']}/dhcp-networks", {"network_id": scene.red["id"]})
    dhcp.die()
    cloud.port(scene.red, name="spare")
    floating = cloud.create(
        "floatingip", floating_network_id=scene.public["id"], port_id=scene.web["id"]
    )
    for word, kind, expected in (
        ("red", "network", "port 'spare' is down: not bound to a host"),
        (scene.red["id"], "network", "The DHCP agent on h2 is dead"),
        (scene.red["subnets"][0], "subnet", "gateway 10.0.1.1, which is router 'r1'"),
        ("r1", "router", "with source NAT on, on network 'public' has 203.0.113.10, and is up"),
        (floating["id"], "floatingip", f"leads to {address(scene.web)} of port 'web'"),
        (floating["floating_ip_address"], "floatingip", "The router 'r1' runs on h1"),
        (agent["id"], "agent", "network 'red'"),
        ("h1", "host", "The L3 agent on h1 is alive"),
        (address(scene.db), "port", "(db) is ACTIVE"),
        ("10.0.2.99", "address", "No port has 10.0.2.99"),
        ("2001:db8::1", "address", "is outside the cloud"),
    ):
        found = ml2(word, "--json").json
        assert found["kind"] == kind and expected in "\n".join(found["lines"]), found["lines"]
    cloud.port(scene.red, name="blue")
    assert ml2("blue").text.startswith("Port")
    assert ml2("blue", "--kind=network").text.startswith("Network")


def test_a_packet_is_followed(scene, ml2):
    assert ml2("web", "--to", "db", "--port", 443, "--json").json["arrives"] is True
    scene.cloud.create(
        "floatingip", floating_network_id=scene.public["id"], port_id=scene.web["id"]
    )
    words = ("198.51.100.7", "--to", "web", "--protocol", "tcp", "--port", 443)
    said, found = ml2(*words), ml2(*words, "--json").json
    assert said.status == 0 and "STOP  security group" in said.text
    assert (found["arrives"], found["stopped_by"]["resource_id"]) == (False, scene.web["id"])
    assert found["commands"] == [
        "openstack security group rule create --ingress --ethertype IPv4 --remote-ip "
        f"198.51.100.7/32 --protocol tcp --dst-port 443 {scene.web['security_groups'][0]}"
    ]


def test_an_address_that_several_projects_use(scene, ml2):
    network = scene.network("theirs", "10.0.2.0/24", project_id="other")
    twin = scene.vm(
        "twin", network, project_id="other", fixed_ips=[{"ip_address": address(scene.db)}]
    )
    shared, ids = address(twin), {twin["id"], scene.db["id"]}
    assert {each["id"] for each in ml2(shared, "--json").json["candidates"]} == ids
    for words in ((shared, "--to", "web"), ("198.51.100.7", "--to", shared)):
        said = ml2(*words)
        assert said.status == 1 and all(each in said.text for each in (*ids, "'other'"))
    # From a port, the routes decide which one is meant.
    found = ml2("web", "--to", shared, "--json").json
    assert found["arrives"] and found["packet"]["destination"]["port_id"] == scene.db["id"]
    assert twin["id"] in found["notes"][-1]
    assert "not the one that was meant" in ml2("web", "--to", "twin").text


def test_bad_input_is_named(scene, ml2):
    scene.vm("empty", scene.red, fixed_ips=[])
    for _ in "12":
        scene.cloud.network(name="same")
    for words, status, expected in (
        (["nothing"], 1, "could not be found"),
        (["\udcff"], 1, "ml2: "),
        (["same"], 1, "2 networks are called"),
        (["web", "--kind=router"], 1, "could not be found"),
        (["web", "--port=80"], 1, "add --to"),
        (["web", "--to=db", "--protocol=udp"], 1, "needs --port"),
        (["web", "--to=db", "--protocol=icmp", "--port=80"], 1, "no ports"),
        (["web", "--to=db", "--port=65536"], 2, "from 1 to 65535"),
        (["web", "--to="], 1, "empty"),
        (["web", "--to=r1"], 1, "Give a port"),
        (["web", "--to=empty"], 1, "has no address"),
        (["web", "--to=2001:db8::1"], 1, "same IP version"),
        (["web", "--to=224.0.0.1"], 1, "unicast"),
        (["web", "--to=255.255.255.255"], 1, "unicast"),
        (["10.0.1.1", "--to=db"], 1, "only forwards"),
        (["10.0.1.99", "--to=web"], 1, "No port has 10.0.1.99"),
        (["192.0.2.1", "--to=192.0.2.2"], 1, "No port has"),
    ):
        said = ml2(*words)
        assert said.status == status and expected in said.text, (words, said.text)


@pytest.mark.parametrize(
    "name", ["$(touch made)`touch made`'; touch made #", "x\n  touch made\x1b[2J"]
)
def test_commands_are_safe_to_paste_whatever_the_names(scene, ml2, tmp_path, name):
    cloud, project = scene.cloud, "a'b $(touch made); touch made"
    group = cloud.create("security_group", name=name)
    network = scene.network(name, "10.0.3.0/24", project_id=project)
    ports = [
        scene.vm(name, network, project_id=project, security_groups=groups, admin_state_up=False)
        for groups in ([], [group["id"]])
    ]
    text = ml2(ports[0]["id"], "--to", ports[1]["id"]).text
    commands = [
        line for line in text.splitlines() if line.lstrip().startswith(("openstack", "touch"))
    ]
    script = 'openstack() { printf "%s\\n" "$@"; }\n' + "\n".join(commands)
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and f"--project={project}" in done.stdout.splitlines()
    assert "\x1b" not in text and not (tmp_path / "made").exists()


def test_a_virtual_ip_is_followed_to_the_port_that_has_it(scene):
    cloud, outside = scene.cloud, "198.51.100.7"
    reserved = cloud.port(scene.blue, name="vip", fixed_ips=[{"ip_address": "10.0.2.200"}])
    pairs = [{"ip_address": each} for each in ("10.0.2.200", "192.0.2.5")]
    cloud.update("port", scene.db, allowed_address_pairs=pairs)
    routes = [{"destination": "192.0.2.0/24", "nexthop": address(scene.db)}]
    cloud.update("router", scene.router, routes=routes)
    floating = cloud.create(
        "floatingip", floating_network_id=scene.public["id"], port_id=reserved["id"]
    )["floating_ip_address"]
    for ends in (("web", "vip"), ("web", "192.0.2.5"), (floating, outside)):
        assert scene.ask(*ends).arrives, ends
    assert scene.ask(outside, floating).stopped_by["resource_id"] == scene.db["id"]
    # The reply to a machine outside must not end at a VM that has the same address.
    cloud.create("floatingip", floating_network_id=scene.public["id"], port_id=scene.web["id"])
    cloud.update("port", scene.web, port_security_enabled=False, security_groups=[])
    assert scene.ask("192.0.2.5", "web").stopped_by["leg"] == "reply"
    cloud.update("port", scene.db, security_groups=[])
    assert scene.ask("web", "vip").arrives is False
    assert scene.ask("db", "vip").arrives and scene.ask("db", "10.0.2.200").arrives


def test_a_port_that_needs_no_host_is_not_called_down(scene, ml2):
    scene.cloud.port(scene.red, name="metadata", device_owner="network:distributed")
    floating = scene.cloud.create("floatingip", floating_network_id=scene.public["id"])
    [holder] = scene.cloud.search("port", f"device_id={floating['id']}")
    for word in ("metadata", holder["id"]):
        assert "It needs no host" in ml2(word).text and "binding:host_id" not in ml2(word).text
    assert "0 down" in ml2("red").text
    assert "only a copy on the sender's host" in scene.ask("web", "metadata").reason
