"""Read an SR-IOV card's virtual functions from sysfs and `ip link`, and change their settings."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ml2core.api.commands import CommandFailed, Commands
from ml2core.api.datapath import Port, function_name

_MAX_MBPS = 2**31 - 1


class Unwired(Exception):
    """Why one port cannot be wired."""


@dataclass(frozen=True)
class Function:
    number: int
    slot: str
    #: The MAC address of the guest that has it. None while it is free.
    mac: str | None
    #: What `ip -json link` says of it.
    settings: Mapping[str, Any]

    @property
    def device(self) -> str | None:
        return function_name(self.mac, self.slot) if self.mac else None


@dataclass(frozen=True)
class Card:
    """Each method that changes a function tries every setting, and returns the refusals."""

    #: Its folder in /sys/class/net.
    folder: Path
    physical_network: str
    commands: Commands

    @property
    def name(self) -> str:
        return self.folder.name

    def functions(self) -> list[Function]:
        """There are none while a guest has the whole card."""
        folders = {
            int(folder.name.removeprefix("virtfn")): folder.resolve()
            for folder in self.folder.glob("device/virtfn*")
        }
        if not folders:
            return []
        [link] = self.commands.json("ip", "-json", "link", "show", "dev", self.name)
        return [
            Function(each["vf"], folder.name, self.guest_mac(folder, each), each)
            for each in link.get("vfinfo_list", ())
            if (folder := folders.get(each["vf"]))
        ]

    def guest_mac(self, folder: Path, settings: Mapping[str, Any]) -> str | None:
        """A function that is passed through loses its device on the host; a macvtap sits on it."""
        if not (folder / "net").exists():
            mac: str | None = settings.get("address")
            return None if mac == "00:00:00:00:00:00" else mac
        for address in folder.glob("net/*/upper_macvtap*/address"):
            # Its VM may be stopping at this moment.
            with contextlib.suppress(OSError):
                return address.read_text().strip()
        return None

    def wire(self, function: Function, port: Port) -> list[str]:
        """Raise `Unwired` if the function cannot serve the port at all."""
        qos = port.qos
        limit, minimum = _mbps(qos.egress.kbps if qos.egress else 0), _mbps(qos.min_egress_kbps)
        refusals = self._set_spoof_check(function, port.sources is not None)
        refusals += self._set_rates(function, limit, minimum)
        if qos.ingress:
            refusals.append("a card cannot limit ingress")
        if qos.dscp is not None:
            refusals.append("a card cannot mark packets")
        return refusals + self.set_state(function, "enable" if port.admin_state_up else "disable")

    def was_wired(self, function: Function) -> bool:
        """A new function's state is auto, so this one has been enabled for a port."""
        return function.settings.get("link_state") == "enable"

    def cut_off(self, function: Function) -> list[str]:
        return self.set_state(function, "disable")

    def reset(self, function: Function) -> list[str]:
        """Its next user, who may have no port, must not inherit anything."""
        refusals = self._set_spoof_check(function, True) + self._set_rates(function, 0, 0)
        return refusals + self.set_state(function, "auto")

    def set_state(self, function: Function, state: str) -> list[str]:
        is_right = function.settings.get("link_state", "auto") == state
        return [] if is_right else self._set(function, "state", state)

    def _set_spoof_check(self, function: Function, on: bool) -> list[str]:
        is_right = function.settings.get("spoofchk", False) == on
        return [] if is_right else self._set(function, "spoofchk", "on" if on else "off")

    def _set_rates(self, function: Function, limit: int, minimum: int) -> list[str]:
        """One at a time, since many cards take a limit and refuse a minimum."""
        rates = function.settings.get("rate", {})
        old_limit, old_minimum = rates.get("max_tx", 0), rates.get("min_tx", 0)
        refusals = []
        if limit != old_limit:
            # At no moment may the minimum be above the limit.
            lower = min(minimum, old_minimum)
            refusals += self._set(function, "max_tx_rate", limit, "min_tx_rate", lower)
        if minimum != old_minimum:
            refusals += self._set(function, "min_tx_rate", minimum)
        return refusals

    def _set(self, function: Function, *words: object) -> list[str]:
        try:
            self.commands.run("ip", "link", "set", "dev", self.name, "vf", function.number, *words)
        except CommandFailed as error:
            return [str(error)]
        return []


def _mbps(kbps: int) -> int:
    """A card counts whole Mbit/s, and takes 0 for no limit."""
    return min(max((kbps + 500) // 1000, 1), _MAX_MBPS) if kbps else 0
