"""A server with the router plugin, and one external and one private network."""

from ml2core.api import constants

MISSING = "11111111-1111-1111-1111-111111111111"


class Site:
    def __init__(self, cloud):
        self.cloud = cloud
        self.public = cloud.network({"router:external": True})
        self.public_subnet = cloud.subnet(self.public, "203.0.113.0/24")
        self.private = cloud.network()
        self.subnet = cloud.subnet(self.private, "10.0.0.0/24")

    def router(self):
        """One that joins the two."""
        router = self.cloud.create(
            "router", external_gateway_info={"network_id": self.public["id"]}
        )
        assert self.add(router, subnet_id=self.subnet["id"]).status == 200
        return router

    def add(self, router, **body):
        return self.cloud.request("PUT", f"routers/{router['id']}/add_router_interface", body)

    def remove(self, router, **body):
        return self.cloud.request("PUT", f"routers/{router['id']}/remove_router_interface", body)

    def put(self, kind, resource, **body):
        return self.cloud.request("PUT", f"{kind}s/{resource['id']}", {kind: body})

    def floating(self, **body):
        body = {"floatingip": {"floating_network_id": self.public["id"], **body}}
        return self.cloud.request("POST", "floatingips", body)

    def ports(self, device):
        """By the last word of their owner."""
        found = self.cloud.search("port", f"device_id={device['id']}")
        return {port["device_owner"].split(":")[1].split("_")[-1]: port for port in found}

    def agent(self, host, **configurations):
        agent = self.cloud.agent(host, constants.AGENT_TYPE_L3, **configurations)
        agent.id = self.cloud.search("agent", f"host={host}&agent_type=L3 agent")[0]["id"]
        return agent

    def hosts(self, router):
        return [a["host"] for a in self.cloud.call("GET", f"routers/{router['id']}/l3-agents")]


class Fwaas:
    """The kinds are "rule", "policy" and "group"."""

    def __init__(self, client):
        self.client = client

    def make(self, kind, **body):
        return self.client.call("POST", _path(kind), {f"firewall_{kind}": body})

    def post(self, kind, **body):
        return self.client.request("POST", _path(kind), {f"firewall_{kind}": body})

    def put(self, kind, resource, **body):
        return self.client.request("PUT", _path(kind, resource), {f"firewall_{kind}": body})

    def get(self, kind, resource):
        return self.client.call("GET", _path(kind, resource))

    def delete(self, kind, resource):
        return self.client.request("DELETE", _path(kind, resource))


def _path(kind, resource=None):
    path = f"fwaas/firewall_{kind}s".replace("ys", "ies")
    return f"{path}/{resource['id']}" if resource else path
