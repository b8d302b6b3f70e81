"""Cut a host off from the lab's networks, and join it again. Its processes and VMs run on."""

from collections.abc import Collection

from . import machines
from .layout import CONTROLLER, NETWORKS, Host, Lab, LabError


def cut(lab: Lab, host: Host, networks: Collection[str] = NETWORKS) -> None:
    _switch(lab, host, networks, "down")


def join(lab: Lab, host: Host, networks: Collection[str] = NETWORKS) -> None:
    _switch(lab, host, networks, "up")


def cut_from(lab: Lab, host: Host) -> list[str]:
    """It goes by files, so that it needs no root."""
    return [each for each in NETWORKS if (lab.folder(host.name) / f"cut-{each}").exists()]


def _switch(lab: Lab, host: Host, networks: Collection[str], state: str) -> None:
    """Set the host's ports at the switches, all in one step."""
    for each in networks:
        if each not in NETWORKS:
            raise LabError(f"the lab has no network {each!r}; it has {', '.join(NETWORKS)}")
    lines = (("link", "set", "dev", f"{each}-{host.number}", state) for each in networks)
    machines.ip(lab, CONTROLLER, *lines)
    for each in networks:
        note = lab.folder(host.name) / f"cut-{each}"
        if state == "down":
            note.touch()
        else:
            note.unlink(missing_ok=True)
