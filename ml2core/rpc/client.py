"""An agent's calls to the server."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from ml2core.api import Bus

from . import topics

# Few enough that a call ends well within its timeout on a busy server.
_DEVICES_PER_CALL = 200


class PluginClient:
    """A device is a port's id, its MAC address, or the name of its tap device."""

    def __init__(
        self, bus: Bus, host: str, agent_id: str = "", timeout: float | None = None
    ) -> None:
        self._bus = bus
        self._timeout = timeout
        self._caller: dict[str, Any] = {"host": host, "agent_id": agent_id or host}

    def wire_incoming_ports(self) -> None:
        """From now on, get details of ports that are moving to this host, and report them wired."""
        self._caller["incoming"] = True

    def ask_for_stamps(self) -> None:
        """From now on, details have the `stamp` that the feed `host_ports` has for the port."""
        self._caller["stamps"] = True

    def report_state(self, state: Mapping[str, Any]) -> str:
        """Send a heartbeat. The answer is new, alive or revived; after revived, resync."""
        time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")
        arguments = {"agent_state": {"agent_state": dict(state)}, "time": time}
        return str(
            self._bus.call(None, topics.REPORTS, "report_state", arguments, timeout=self._timeout)
        )

    def get_devices_details_list(self, devices: Iterable[str]) -> list[dict[str, Any]]:
        """What it takes to wire each device; `port_id` is missing if it is not bound here."""
        return [
            details
            for batch in _batches(devices)
            for details in self._call("get_devices_details_list", devices=batch)
        ]

    def update_device_list(
        self,
        devices_up: Iterable[str] = (),
        devices_down: Iterable[str] = (),
        *,
        refresh_tunnels: bool = False,
    ) -> dict[str, list[Any]]:
        """Report devices wired and gone. Report `failed_devices_up` and `_down` again later."""
        calls: list[tuple[list[str], list[str]]] = [(batch, []) for batch in _batches(devices_up)]
        calls += [([], batch) for batch in _batches(devices_down)]
        keys = ("devices_up", "failed_devices_up", "devices_down", "failed_devices_down")
        result: dict[str, list[Any]] = {key: [] for key in keys}
        for up, down in calls:
            reply = self._call(
                "update_device_list",
                devices_up=up,
                devices_down=down,
                refresh_tunnels=refresh_tunnels,
            )
            for key in keys:
                result[key] += reply[key]
        return result

    def _call(self, method: str, **arguments: Any) -> Any:
        return self._bus.call(
            None,
            topics.PLUGIN,
            method,
            arguments | self._caller,
            version="1.9",
            timeout=self._timeout,
        )


def _batches(devices: Iterable[str]) -> list[list[str]]:
    listed = list(devices)
    return [listed[at : at + _DEVICES_PER_CALL] for at in range(0, len(listed), _DEVICES_PER_CALL)]
