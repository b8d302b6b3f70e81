"""Keystone's users, who call the network API and Nova's."""

import time
import uuid

import requests

from ml2core.testing import ApiClient

#: Seconds for Nova to finish one thing on a busy machine.
PATIENCE = 240


def call(method, url, token=None, body=None):
    headers = {"OpenStack-API-Version": "compute 2.90, placement 1.39", "X-Auth-Token": token}
    return requests.request(method, url, json=body, headers=headers, timeout=PATIENCE)


def checked(reply):
    assert reply.ok, f"{reply.request.method} {reply.url}: {reply.status_code} {reply.text}"
    return reply.json() if reply.content else None


def until(read, wanted):
    """Wait for `read()` to give this value. Asking often would take the CPU from Nova."""
    deadline = time.monotonic() + PATIENCE
    while (value := read()) != wanted:
        assert time.monotonic() < deadline, f"still {value!r}, and not {wanted!r}"
        time.sleep(1)


class User(ApiClient):
    """Somebody with a token for one project. The inherited methods call the network API."""

    def __init__(self, stack, name, project):
        self._values = stack.values
        domain = {"domain": {"id": "default"}}
        user = {"name": name, "password": "secret", **domain}
        auth = {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": project, **domain}},
        }
        reply = call("POST", f"{self._values['KEYSTONE_URL']}/auth/tokens", body={"auth": auth})
        self.project_id = checked(reply)["token"]["project"]["id"]
        self.token = reply.headers["X-Subject-Token"]

    def _send(self, method, target, data, headers):
        url, headers = self._values["NEUTRON_URL"] + target, headers | {"X-Auth-Token": self.token}
        reply = requests.request(method, url, data=data, headers=headers, timeout=PATIENCE)
        return reply.status_code, reply.content, {k.lower(): v for k, v in reply.headers.items()}

    def try_nova(self, method, path, body=None):
        return call(method, f"{self._values['NOVA_URL']}/{path}", self.token, body)

    def nova(self, method, path, body=None):
        return checked(self.try_nova(method, path, body))

    def ask_for_server(self, networks, **more):
        image, flavor = self._values["NOVA_IMAGE_ID"], self._values["NOVA_FLAVOR_ID"]
        server = {"name": "vm", "imageRef": image, "flavorRef": flavor, "networks": networks}
        return self.try_nova("POST", "servers", {"server": server | more})


class Admin(User):
    def __init__(self, stack):
        super().__init__(stack, "admin", "admin")
        self._stack = stack

    def new_member(self):
        """A member of a new project."""
        name = uuid.uuid4().hex
        project = self._keystone("POST", "projects", {"project": {"name": name}})["project"]
        account = {"user": {"name": name, "password": "secret"}}
        user = self._keystone("POST", "users", account)["user"]
        (role,) = self._keystone("GET", "roles?name=member")["roles"]
        self._keystone("PUT", f"projects/{project['id']}/users/{user['id']}/roles/{role['id']}")
        return User(self._stack, name, name)

    def _keystone(self, method, path, body=None):
        return checked(call(method, f"{self._values['KEYSTONE_URL']}/{path}", self.token, body))

    def placement(self, path):
        return checked(call("GET", f"{self._values['PLACEMENT_URL']}/{path}", "admin"))


class Vm:
    """One of Nova's servers. Its owner acts on it, and an admin looks at it and moves it."""

    def __init__(self, owner, admin, networks, **more):
        self.owner, self._admin = owner, admin
        self.id = checked(owner.ask_for_server(networks, **more))["server"]["id"]
        self.path = f"servers/{self.id}"

    def show(self):
        return self._admin.nova("GET", self.path)["server"]

    def settle(self, status="ACTIVE"):
        def state():
            server = self.show()
            assert server["status"] != "ERROR", server.get("fault")
            return server["status"], server["OS-EXT-STS:task_state"]

        until(state, (status, None))

    def act(self, action, arguments=None, then="ACTIVE"):
        self._admin.nova("POST", f"{self.path}/action", {action: arguments})
        self.settle(then)

    def delete(self):
        if self.owner.try_nova("DELETE", self.path).status_code != 404:
            until(lambda: self.owner.try_nova("GET", self.path).status_code, 404)

    def host(self):
        return self.show()["OS-EXT-SRV-ATTR:host"]

    def addresses(self):
        """As Nova's cache has them, which only our events bring up to date."""
        return {each["addr"] for listed in self.show()["addresses"].values() for each in listed}

    def ports(self):
        return self._admin.search("port", f"device_id={self.id}")

    def connected_port(self):
        """Its one port, once that is bound and up on the server's host and on no other."""
        (port,), host = self.ports(), self.host()

        def state():
            now = self._admin.show("port", port)
            bindings = self._admin.call("GET", f"ports/{port['id']}/bindings")
            hosts = [(each["host"], each["status"]) for each in bindings]
            return now["status"], now["binding:vif_type"], hosts

        until(state, ("ACTIVE", "ovs", [(host, "ACTIVE")]))
        return self._admin.show("port", port)

    def bandwidth(self):
        """Its egress in Placement, by the provider's id."""
        allocations = self._admin.placement(f"allocations/{self.id}")["allocations"]
        name = "NET_BW_EGR_KILOBIT_PER_SEC"
        return {k: a["resources"][name] for k, a in allocations.items() if name in a["resources"]}
