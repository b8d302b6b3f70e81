"""A switch that objects to anything that would put a real one out of step."""

KINDS = ("network", "subnet", "port")


def _claims(kind, resource):
    if kind == "network":
        return {(resource["provider:network_type"], resource["provider:segmentation_id"])}
    return {(ip["subnet_id"], ip["ip_address"]) for ip in resource.get("fixed_ips", ())}


def _essence(kind, resource):
    # A network gains a revision from each subnet, of which no hook tells.
    revision = None if kind == "network" else resource["revision_number"]
    return kind, resource["name"], revision, _claims(kind, resource), resource.get("status")


def database_view(client):
    return {each["id"]: _essence(kind, each) for kind in KINDS for each in client.search(kind)}


class ModelSwitch:
    """`exclusive` is for a driver that is not deferred, and so never sees an id used twice."""

    def __init__(self, *, exclusive=True):
        self.objections = []
        self._exclusive = exclusive
        self._present, self._revisions, self._users, self._deleted = {}, {}, {}, set()

    def view(self):
        assert self.objections == []
        return {key: _essence(*each) for key, each in self._present.items()}

    def apply(self, hook, resource):
        operation, kind, _ = hook.split("_")
        key, revision = resource["id"], resource["revision_number"]
        faults = {"its revision went backwards": revision < self._revisions.get(key, 0)}
        self._revisions[key] = revision
        if operation == "delete":
            faults["it has children"] = any(key in _parents(r) for _, r in self._present.values())
            self._present.pop(key, None)
            self._deleted.add(key)
        else:
            claims = _claims(kind, resource)
            faults |= {
                "it was deleted": key in self._deleted,
                "it was never created": operation == "update" and key not in self._present,
                "a parent is missing": not _parents(resource) <= self._present.keys(),
                "its id is in use": self._exclusive and any(self._is_taken(c, key) for c in claims),
            }
            self._users.update(dict.fromkeys(claims, key))
            self._present[key] = kind, resource
        self.objections += [f"{hook} of {key}: {fault}" for fault, found in faults.items() if found]

    def _is_taken(self, claim, asker):
        user = self._users.get(claim)
        return user != asker and user in self._present and claim in _claims(*self._present[user])


def _parents(resource):
    subnets = {ip["subnet_id"] for ip in resource.get("fixed_ips", ())}
    return subnets | {resource.get("network_id")} - {None}
