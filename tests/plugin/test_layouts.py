"""A port's write does not read its network's subnets again, and yet sees each change of them."""

from ml2core.api import MechanismDriver
from tests.statements import counting


def pools(first, last):
    return {"allocation_pools": [{"start": f"10.0.0.{first}", "end": f"10.0.0.{last}"}]}


def addresses(port):
    return [each["ip_address"] for each in port["fixed_ips"]]


def test_no_write_of_a_port_reads_subnets(cloud):
    network = cloud.network()
    subnets = [cloud.subnet(network, f"10.0.{n}.0/24") for n in range(3)]
    cloud.port(network)
    cloud.update("subnet", subnets[0], name="renamed")
    with counting(cloud) as statements:
        port = cloud.port(network, host="h1")
        cloud.update("port", port, fixed_ips=[{"subnet_id": subnets[2]["id"]}])
        cloud.port(network, fixed_ips=[{"ip_address": "10.0.1.7"}])
        cloud.delete("port", port)
    assert [each for each in statements if "FROM subnets" in each] == []


def test_another_servers_changes_count_at_once(start):
    cloud, other = start(), start()
    first = cloud.subnet(network := cloud.network(), "10.0.0.0/24")
    ports = [cloud.port(network)]
    revision = cloud.show("network", network)["revision_number"]
    other.update("subnet", first, pools(50, 60))
    assert cloud.show("network", network)["revision_number"] == revision
    ports.append(cloud.port(network))
    second = other.subnet(network, "2001:db8::/64")
    ports.append(cloud.port(network))
    other.update("subnet", second, service_types=["compute:nova"])
    ports.append(cloud.port(network))
    assert list(map(addresses, ports)) == [
        ["10.0.0.2"],
        ["10.0.0.50"],
        ["10.0.0.51", "2001:db8::1"],
        ["10.0.0.52"],
    ]
    other.delete("port", ports[2])
    other.delete("subnet", second)
    assert addresses(cloud.port(network, device_owner="compute:nova")) == ["10.0.0.51"]


def test_a_hook_sees_the_change_and_a_rollback_leaves_no_trace(start):
    class MakesAPort(MechanismDriver):
        def update_subnet_precommit(self, context):
            body = {"network_id": context.current["network_id"]}
            [port] = self.core.store.write(
                context.plugin_context, lambda write: write.create("port", [body])
            )
            self.seen = addresses(port)
            raise RuntimeError("refused")

    cloud = start(maker=(driver := MakesAPort()))
    subnet = cloud.subnet(network := cloud.network(), "10.0.0.0/24")
    cloud.port(network)
    assert cloud.request("PUT", f"subnets/{subnet['id']}", {"subnet": pools(50, 60)}).status == 500
    assert driver.seen == ["10.0.0.50"]
    assert addresses(cloud.port(network)) == ["10.0.0.3"]
