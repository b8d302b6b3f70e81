"""Versioned types of the tests' own, and ways to wait for messages."""

import time

from oslo_versionedobjects import exception, fields

from ml2core.rpc.callbacks import JsonField, Resource

RULES = [{"type": "limit"}, {"type": "dscp"}, {"type": "minimum"}]


class Policy(Resource):
    """1.1 added DSCP rules, 1.2 minimum rules, and 1.10 the colour."""

    VERSION = "1.10"
    fields = {"name": fields.StringField(), "rules": JsonField(), "colour": fields.StringField()}

    def obj_make_compatible(self, primitive, target_version):
        minor = int(target_version.split(".")[1])
        if minor == 5:
            raise exception.IncompatibleObjectVersion(
                objname="Policy", objver=target_version, supported=self.VERSION
            )
        primitive.pop("colour", None)
        del primitive["rules"][minor + 1 :]


def old_policy_class(version):
    """The class as an agent of an earlier release has it."""
    old_fields = {name: Policy.fields[name] for name in ("name", "rules")}
    return type("Policy", (Resource,), {"VERSION": version, "fields": old_fields})


def policy(id="p", revision=1, name="gold"):
    return Policy(id=id, revision_number=revision, name=name, rules=list(RULES), colour="red")


def eventually(condition, seconds=30):
    """Return what `condition` returns, once that is true and no assertion in it fails."""
    deadline = time.monotonic() + seconds
    pause = 0.002
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except AssertionError:
            pass
        time.sleep(pause := min(2 * pause, 0.1))
    result = condition()
    assert result, "it never came true"
    return result


class Calls(list):
    """A callback that keeps its arguments."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__
    __ne__ = object.__ne__

    def __call__(self, *arguments):
        self.append(arguments)

    def wait_for(self, count):
        eventually(lambda: len(self) >= count)
        return list(self)

    def pushes(self, count):
        """As (type, ids, event)."""
        calls = self.wait_for(count)
        return [(kind, [one.id for one in found], event) for _, kind, found, event in calls]
