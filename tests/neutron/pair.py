"""Send one request to both servers, and note how their answers differ.

A case knows only ml2core's ids and addresses. Where each server chooses a value for itself, the
pair remembers Neutron's as the twin of ours, and puts it into what it sends to Neutron.
"""

import json
import re
import uuid

from ml2core.testing import Reply

# The attributes, besides ids, whose values a server chooses if the request names none.
_CHOSEN = "ip_address|mac_address|segmentation_id"
# How often a write raises the revision is no promise of Neutron's. That it rises is tested apart.
_NOT_COMPARED = {"created_at", "updated_at", "revision_number"}
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# An id, or another such value after its name, in JSON or in a query.
_VALUE = re.compile(rf'((?:{_CHOSEN}|nexthop)(?:": "?|=))([\w:.-]+)|({_UUID.pattern})')


class Pair:
    """`admin`, `red` and `blue` are callers, each in a new project."""

    def __init__(self, ours, neutron):
        self._ours, self._neutron = ours, neutron
        self.admin = Caller(self, "admin", "admin,manager,member,reader")
        self.red, self.blue = (Caller(self, name, "member,reader") for name in ("red", "blue"))
        self._twins = {}
        #: The ids and addresses that requests have made up.
        self._named = set()
        self.sent = 0
        #: Lines of the form `WHO METHOD PATH BODY => WHERE: ours X, Neutron Y`.
        self.differences = []

    def send(self, caller, method, path, body, headers):
        """Our reply's body if both servers obeyed, and else None."""
        text = None if body is None else json.dumps(body)
        values = {found[2] or found[3] for found in _VALUE.finditer(f"{path} {text}")}
        self._named |= values - self._twins.keys()
        headers = caller.headers | {"Content-Type": "application/json"} | headers
        ours = self._ours.request(method, path, body, headers)
        theirs = self._neutron.request(
            method, self._for_neutron(path), text and self._for_neutron(text).encode(), headers
        )
        self.sent += 1
        found = list(self._compare_replies(ours, theirs))
        self.differences += [f"{caller.name} {method} {path} {text} => {each}" for each in found]
        if (
            method == "POST"
            and 201 in (ours.status, theirs.status)
            and max(ours.status, theirs.status) >= 400
        ):
            self._take_back(path, ours, theirs)
        return (ours.body or {}) if max(ours.status, theirs.status) < 400 else None

    def aliases(self):
        """Of the extensions that both servers have."""
        lists = (
            server.request("GET", "extensions", headers=self.red.headers).body["extensions"]
            for server in (self._ours, self._neutron)
        )
        return sorted(set.intersection(*({each["alias"] for each in some} for some in lists)))

    def _take_back(self, path, ours, theirs):
        """Delete what only one server made, or all that follows would differ too."""
        server, reply = (self._ours, ours) if ours.status == 201 else (self._neutron, theirs)
        path = path if server is self._ours else self._for_neutron(path)
        made = next(iter(reply.body.values()))
        for each in made if isinstance(made, list) else [made]:
            server.request("DELETE", f"{path}/{each['id']}", headers=self.admin.headers)

    def _for_neutron(self, text):
        def twin(found):
            value = found[2] or found[3]
            return (found[1] or "") + self._twins.get(value, value)

        return _VALUE.sub(twin, text)

    def _compare_replies(self, ours, theirs):
        if _outcome(ours) != _outcome(theirs):
            said = [_message(reply) for reply in (ours, theirs)]
            yield f"status: ours {_outcome(ours)}, Neutron {_outcome(theirs)} {said}"
        elif ours.status < 400:
            yield from self._compare("", ours.body or {}, self._without_strangers(theirs.body))

    def _without_strangers(self, body):
        """Neutron's lists also hold what other cases have left there."""
        projects = {caller.project_id for caller in (self.admin, self.red, self.blue)}
        known = set(self._twins.values())

        def belongs(item):
            if not isinstance(item, dict) or "project_id" not in item:
                return True
            return item["project_id"] in projects or item.get("network_id") in known

        return {
            key: list(filter(belongs, value)) if isinstance(value, list) else value
            for key, value in (body or {}).items()
        }

    def _compare(self, where, ours, theirs):
        if isinstance(ours, dict) and isinstance(theirs, dict):
            # The id goes first, since other attributes may repeat it.
            for key in sorted({*ours, *theirs} - _NOT_COMPARED, key=lambda k: (k != "id", k)):
                both = ours.get(key, "absent"), theirs.get(key, "absent")
                yield from self._compare(f"{where}.{key}".lstrip("."), *both)
        elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
            rest = list(theirs)
            for item in ours:
                nearest = max(rest, key=lambda other: self._likeness(item, other))
                rest.remove(nearest)
                yield from self._compare(where, item, nearest)
        elif self._are_twins(where, ours, theirs):
            self._twins[str(ours)] = str(theirs)
        elif self._for_neutron(json.dumps({where: ours})) != json.dumps({where: theirs}):
            yield f"{where}: ours {json.dumps(ours)[:300]}, Neutron {json.dumps(theirs)[:300]}"

    def _likeness(self, ours, theirs):
        """Neutron's lists are in no fixed order, so each item is held against the likeliest."""
        ours = json.loads(self._for_neutron(json.dumps(ours)))
        if isinstance(ours, dict) and isinstance(theirs, dict):
            same = [key for key in ours if ours[key] == theirs.get(key)]
            return "id" in same, len(set(same) - _NOT_COMPARED)
        return ours == theirs, 0

    def _are_twins(self, where, ours, theirs):
        if type(ours) is not type(theirs) or ours is None or str(ours) in self._named:
            return False
        if _UUID.fullmatch(str(ours)) and _UUID.fullmatch(str(theirs)):
            return ours not in self._twins and theirs not in self._twins.values()
        return bool(re.search(f"({_CHOSEN})$", where))


class Caller:
    """Each method returns None unless both servers obeyed. Paths are below /v2.0/."""

    def __init__(self, pair, name, roles):
        self.pair, self.name, self.project_id = pair, name, uuid.uuid4().hex
        self.headers = {"X-Project-Id": self.project_id, "X-User-Id": name, "X-Roles": roles}

    def request(self, method, path, body=None, headers={}):  # noqa: B006
        return self.pair.send(self, method, path, body, headers)

    def get(self, path):
        return self.request("GET", path)

    def create(self, kind, attributes={}, /, **more):  # noqa: B006
        reply = self.request("POST", path_of(kind), {kind: attributes | more})
        return reply and reply[kind]

    def show(self, kind, resource):
        reply = self.get(f"{path_of(kind)}/{resource['id']}")
        return reply and reply[kind]

    def update(self, kind, resource, attributes={}, /, **more):  # noqa: B006
        reply = self.request("PUT", f"{path_of(kind)}/{resource['id']}", {kind: attributes | more})
        return reply and reply[kind]

    def delete(self, kind, resource):
        return self.request("DELETE", f"{path_of(kind)}/{resource['id']}")

    def subnet(self, network, cidr, **more):
        version = 6 if ":" in cidr else 4
        return self.create(
            "subnet", network_id=network["id"], cidr=cidr, ip_version=version, **more
        )

    def port(self, network, attributes={}, /, **more):  # noqa: B006
        return self.create("port", attributes, network_id=network["id"], **more)

    def share(self, kind, resource, other, action="access_as_shared"):
        policy = {"object_type": kind, "object_id": resource["id"], "action": action}
        return self.create("rbac_policy", policy, target_tenant=other.project_id)


def path_of(kind):
    plurals = {"rbac_policy": "rbac-policies", "policy": "qos/policies"}
    return plurals.get(kind, kind.replace("_", "-") + "s")


def _fault(reply: Reply):
    fault = reply.body.get("NeutronError") if isinstance(reply.body, dict) else None
    return fault if isinstance(fault, dict) else {}


def _outcome(reply):
    return f"{reply.status} {_fault(reply).get('type', '')}".strip()


def _message(reply):
    return _fault(reply).get("message", "")[:200]
