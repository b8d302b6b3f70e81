"""The daemons of each machine, by name: stop one, and start it again."""

import contextlib
import signal
from collections.abc import Callable
from functools import partial

from . import machines, ovn, services
from .client import Client, Unreachable
from .layout import CONTROLLER, Lab, LabError
from .processes import Daemon


def of(lab: Lab, machine: str) -> dict[str, Callable[[], object]]:
    """Each daemon's name, with the function that starts it and waits until it is at work."""
    if machine == CONTROLLER and lab.has_ovn:
        return {
            "ovn-nb": partial(ovn.start_database, lab, "nb"),
            "ovn-sb": partial(ovn.start_database, lab, "sb"),
            "ovn-northd": partial(ovn.start_northd, lab),
            "server": partial(_start_server, lab),
        }
    if machine == CONTROLLER:
        return {"rabbitmq": partial(_start_broker, lab), "server": partial(_start_server, lab)}
    host = lab.host(machine)
    found: dict[str, Callable[[], object]] = {}
    if lab.has_ovn:
        found["ovn-controller"] = partial(ovn.start_controller, lab, host)
    for agent in services.agents(lab):
        if agent.host == host:
            found[agent.name] = partial(_start_agent, lab, agent)
    if host.has_openvswitch:
        found["ovsdb-server"] = partial(machines.start_ovsdb_server, lab, host)
        found["ovs-vswitchd"] = partial(machines.start_vswitchd, lab, host)
    if host in services.metadata_hosts(lab):
        found["nova"] = partial(services.start_nova, lab, host)
    return found


def find(lab: Lab, machine: str, name: str) -> Daemon:
    if name not in (known := of(lab, machine)):
        raise LabError(f"{machine} has no daemon {name!r}; it has {', '.join(known)}")
    return Daemon(lab, machine, name)


def stop(lab: Lab, machine: str, name: str, kill: bool = False) -> bool:
    """Return whether it was running."""
    daemon = find(lab, machine, name)
    was_running = bool(daemon.pid)
    daemon.stop(signal.SIGKILL if kill else signal.SIGTERM)
    return was_running


def start(lab: Lab, machine: str, name: str) -> bool:
    """Return whether it had to be started. It reads its ini file as that is now."""
    if find(lab, machine, name).pid:
        return False
    of(lab, machine)[name]()
    return True


def _start_broker(lab: Lab) -> None:
    services.start_broker(lab).wait_for(lambda: services.broker_listens(lab))


def _start_server(lab: Lab) -> None:
    def answers() -> bool:
        with contextlib.suppress(Unreachable):
            return bool(Client(lab, timeout=2).find("extensions"))
        return False

    with services.listen(lab) as listener:
        server = services.start_server(lab, listener, keep_ini=True)
    server.wait_for(answers)


def _start_agent(lab: Lab, agent: services.Agent) -> None:
    """An agent claims a socket of its name once it has accepted its settings."""
    commands = machines.inside(lab, agent.host.name)
    daemon = services.start_agent(lab, agent, keep_ini=True)
    daemon.wait_for(lambda: f"@ml2core {agent.agent_type}" in commands.run("ss", "-Hxa"))
