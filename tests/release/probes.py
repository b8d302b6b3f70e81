"""Programs that run under the release and under today's code alike, and print what they find."""

import argparse
import importlib
import inspect
import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from ml2core import config
from ml2core.access import gate, identity
from ml2core.agent.l2.datapaths import load_datapath
from ml2core.agent.l2.security import SecurityGroups
from ml2core.api import MechanismDriver
from ml2core.api.commands import Commands
from ml2core.cli.main import build_parser
from ml2core.config.installed import owners
from ml2core.rpc.callbacks import ConsumerRegistry
from ml2core.testing import ApiClient, Cloud
from tests.races import scene
from tests.statements import counting

PUBLIC_MODULES = """
    api api.constants api.parsers api.rules api.placement api.datapath api.commands agent agent.l2
    agent.l3 cli rpc rpc.callbacks rpc.l2pop config testing
"""
COLLECTIONS = [
    *map(scene.path, scene.PATHS),
    *("networks", "subnets", "ports", "subnetpools", "routers", "floatingips", "quotas"),
]


class Switch(MechanismDriver):
    def __init__(self):
        self.is_down, self.heard = False, []

    def _hear(self, context):
        if self.is_down:
            raise ConnectionError("the switch is down")
        self.heard.append([context.current["id"], context.current["revision_number"]])

    create_port_postcommit = update_port_postcommit = delete_port_postcommit = _hear
    create_network_postcommit = update_network_postcommit = delete_network_postcommit = _hear


class User(ApiClient):
    def __init__(self, cloud, project):
        self._cloud, self._project = cloud, project

    def _send(self, method, target, data, headers):
        return self._cloud._send(method, target, data, headers | {"X-Auth-Token": self._project})


class Tenants:
    """A server on which a token is the name of a project."""

    def __init__(self, folder, url=None):
        def identify(environ):
            project = environ["HTTP_X_AUTH_TOKEN"]
            roles = ("admin", "manager") if project == "admin" else ()
            return identity.Caller(project, "user", (*roles, "member", "reader"))

        gate.make_identify = lambda conf: identify
        ini = scene.INI + "[DEFAULT]\nauth_strategy = keystone\nagent_down_time = 100000\n"
        ini += "[journal]\nretry_seconds = 0.001\n" + (
            f"[database]\nconnection = {url}" * bool(url)
        )
        self.switch = Switch()
        self.cloud = Cloud(folder, ini, drivers={"ordered": self.switch})
        self.admin, self.red, self.blue = (User(self.cloud, p) for p in ("admin", "red", "blue"))

    def send(self, who, *request):
        return getattr(self, who).request(*request)

    def everything(self):
        return {path: self.admin.call("GET", path) for path in COLLECTIONS}


def surface():
    """Each public name, route, command and option, with the parameters that it takes."""
    found = {}
    for name in PUBLIC_MODULES.split():
        module = importlib.import_module(f"ml2core.{name}")
        for each in module.__all__:
            value = getattr(module, each)
            found[f"{name}.{each}"] = _parameters(value)
            for member in dir(value) if inspect.isclass(value) else ():
                # A contract's rules are run, not called, so they may be merged or split.
                if not member.startswith(("_", "test_")) and not hasattr(dict, member):
                    found[f"{name}.{each}.{member}"] = _parameters(getattr(value, member, None))
    for route in Tenants(tempfile.mkdtemp(dir=".")).cloud._server.app._routes.values():
        found |= {f"{method} {route.template}": None for method in route.methods}
    for owner in owners():
        found |= {f"[{s}] {opt.dest}": None for s, opts in owner.options.items() for opt in opts}
    return found | dict.fromkeys(_flags(build_parser()))


def _parameters(value):
    """Each as its name, whether it may be given by position, and whether it must be given."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    named = [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return [[p.name, p.kind != p.KEYWORD_ONLY, p.default is p.empty] for p in named]


def _flags(parser):
    for action in parser._actions:
        yield from (f"{parser.prog} {flag}" for flag in action.option_strings)
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _flags(command)


def fill(url):
    """Leave a cloud with every kind of resource, whose driver is owed calls."""
    tenants = Tenants("state", url)
    writes = scene.build(tenants)
    tenants.cloud.drain()
    tenants.switch.is_down = True
    for name in ("bind a port", "tag a port", "change an mtu", "delete the back port"):
        assert tenants.send(*writes[name]).status < 400
    owed = tenants.cloud._server.database.read(
        lambda tx: tx.connection.exec_driver_sql(
            "SELECT resource_id, revision FROM journal WHERE driver = 'ordered' ORDER BY id"
        ).all()
    )
    return {"shown": tenants.everything(), "owed": list(map(list, owed)), "writes": writes}


def resume(url, writes):
    ini = f"{scene.INI}[ml2]\nmechanism_drivers =\n[database]\nconnection = {url}"
    Path("upgrade.ini").write_text(ini)
    upgrade = Path(sys.executable).with_name("ml2"), "db", "upgrade", "--config-file=upgrade.ini"
    subprocess.run(upgrade, stdout=sys.stderr, check=True)
    tenants = Tenants("state", url)
    shown = tenants.everything()
    tenants.cloud.drain()
    heard = list(tenants.switch.heard)
    statuses = {name: tenants.send(*each).status for name, each in json.loads(writes).items()}
    return {"shown": shown, "heard": heard, "statuses": statuses}


def newer_groups():
    """What an agent pulls of a group that names an address group, and of a stateless one."""
    with Cloud("state") as cloud:
        listed = cloud.call("POST", "address-groups", {"address_group": {}})["id"]
        for stateful in (True, False):
            made = {"security_group": {"name": "new", "stateful": stateful}}
            rule = {"direction": "ingress", "remote_address_group_id": listed}
            rule["security_group_id"] = cloud.call("POST", "security-groups", made)["id"]
            cloud.call("POST", "security-group-rules", {"security_group_rule": rule})
        arguments = {"resource_type": "SecurityGroup", "version": "1.0"}
        arguments["filter_kwargs"] = {"name": ["new"]}
        return cloud.core.bus.call(None, "q-plugin", "bulk_pull", arguments, version="1.1")


def allowed_by(primitives):
    """The directions of the rules that the L2 agent makes of each of these groups."""
    pulled = json.loads(primitives)
    groups = SecurityGroups(ConsumerRegistry(SimpleNamespace(call=lambda *_, **__: pulled)))
    ids = [each["versioned_object.data"]["id"] for each in pulled]
    groups.follow(ids, lambda _: True)
    return sorted([rule.direction for rule in groups.rules_of([each])] for each in ids)


def costs():
    """The statements of each write in the scene that succeeds."""
    tenants = Tenants(first := tempfile.mkdtemp(dir="."))
    writes = scene.build(tenants)
    tenants.cloud.drain()
    tenants.cloud.close()
    found = {}
    for name, request in writes.items():
        shutil.copy(Path(first, "ml2core.db"), folder := tempfile.mkdtemp(dir="."))
        tenants = Tenants(folder)
        with tenants.cloud, counting(tenants.cloud) as statements:
            if tenants.send(*request).status < 400:
                found[name] = [" ".join(each.split())[:110] for each in statements]
    return found


def wire(namespace, folder):
    """Have Open vSwitch carry the pickled state in a test host's folder."""
    conf = config.load([f"--config-file={folder}/agent.ini"])
    commands = Commands(namespace, {"OVS_RUNDIR": folder})
    datapath = load_datapath("openvswitch", conf, commands)
    datapath.initialize()
    return datapath.apply(pickle.loads(Path(folder, "wanted").read_bytes()))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
