"""Users' text stays text, all the way to the hosts."""

import pytest

from ml2core.lab.layout import LabError
from tests.processes import eventually

from .harness import ml2_lab

pytestmark = pytest.mark.packets


def test_odd_names_change_nothing_but_themselves(cloud, tmp_path):
    witness = tmp_path / "ran"
    name = f"a \"b\" 'c' $(touch {witness}); `touch {witness}` }} [red] \x1b[2J\nflush ruleset #"
    network = cloud.network(dhcp=True, name=name, subnet={"name": name})
    group = cloud.create("security-groups", name=name, description=name)
    rule = {"security_group_id": group["id"], "direction": "ingress", "protocol": "icmp"}
    cloud.create("security-group-rules", description=name, **rule)
    policy = cloud.create("qos/policies", name=name)
    cloud.create(f"qos/policies/{policy['id']}/dscp_marking_rules", dscp_mark=8)
    shared = {"security_groups": [group["id"]], "qos_policy_id": policy["id"], "device_id": name}
    one = cloud.vm(network, "lb1", name=name, **shared)
    other = cloud.vm(network, "ovs2", name=f"{name} too", **shared)

    eventually(lambda: one.pings(other.address))
    other.serve_echo(80)
    assert not one.connection(other.address, 80)()
    said = ml2_lab(cloud.lab.directory, "exec", name, "--", "ip", "address", check=True).stdout
    assert f"{one.address}/24" in said
    drawing = ml2_lab(cloud.lab.directory, "status", check=True).stdout
    assert "[red] \\x1b[2J\\nflush ruleset" in drawing
    assert not witness.exists()


def test_odd_dhcp_option_values_change_nothing_but_themselves(cloud, tmp_path):
    witness = tmp_path / "ran"
    network = cloud.network(dhcp=True, subnet={"dns_nameservers": ["10.0.0.53"]})
    bystander = cloud.create("ports", network_id=network["id"])

    def lease_with(value):
        options = [{"opt_name": "bootfile-name", "opt_value": value}]
        return cloud.vm(network, "lb1", extra_dhcp_opts=options).lease

    for value in (f"$(touch {witness})"[:120], "a \"b\" 'c',d; #e \\ `f`"):
        lease = lease_with(value)
        assert lease.get("bootfile", lease.get("boot_file")) == value
    try:
        lease = lease_with("x\noption:dns-server,10.0.0.66\n6,10.0.0.66")
    except LabError as refusal:
        assert "opt_value" in str(refusal) or "extra_dhcp_opts" in str(refusal)
    for each in (lease, cloud.plug(bystander, "ovs2").lease):
        assert (each["dns"], each["router"]) == ("10.0.0.53", "10.0.0.1")
    assert not witness.exists()
