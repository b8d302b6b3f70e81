"""An InfiniBand adapter's virtual functions.

A ConnectX-3 keeps their GUIDs and partitions in sysfs, and cannot disable them. Later adapters
show GUIDs in `ip link`, and leave partitions to the fabric's subnet manager.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml2core.api.datapath import Port

from ..sriov.card import Card, Function, Unwired

_DEFAULT_PARTITION = 0x7FFF
_FULL_MEMBER = 0x8000
_NO_KEY = "none"


class Adapter(Card):
    def guest_mac(self, folder: Path, settings: Mapping[str, Any]) -> str | None:
        if (folder / "net").exists():
            return None
        if iov := self._iov():
            index = _read(iov / folder.name / self._port() / "gid_idx/0")
            return _mac_in(_read(iov / self._port() / "admin_guids" / index))
        return _mac_in(settings.get("port guid", ""))

    def wire(self, function: Function, port: Port) -> list[str]:
        if not port.admin_state_up:
            return self.cut_off(function)
        if iov := self._iov():
            index = self._index_of(iov.parent, port.segment.segmentation_id or _DEFAULT_PARTITION)
            if refusals := self._set_key(iov, function, index):
                raise Unwired(refusals[0])
            return []
        return self.set_state(function, "enable")

    def was_wired(self, function: Function) -> bool:
        """A ConnectX-3 shows no such mark, but only a port gives a GUID the form of a MAC."""
        return self._iov() is not None or super().was_wired(function)

    def cut_off(self, function: Function) -> list[str]:
        if iov := self._iov():
            return self._set_key(iov, function, _NO_KEY)
        return self.set_state(function, "disable")

    def reset(self, function: Function) -> list[str]:
        """The next guest must not start in this one's partition."""
        return self.cut_off(function) if self._iov() else self.set_state(function, "auto")

    def _iov(self) -> Path | None:
        """The folder that only a ConnectX-3 has."""
        return next(self.folder.glob("device/infiniband/*/iov"), None)

    def _port(self) -> str:
        return f"ports/{int(_read(self.folder / 'dev_port')) + 1}"

    def _index_of(self, device: Path, partition: int) -> str:
        """Where the partition is in the adapter's table of keys."""
        table = {int(_read(each), 16): each.name for each in device.glob(f"{self._port()}/pkeys/*")}
        if index := table.get(partition | _FULL_MEMBER) or table.get(partition):
            return index
        raise Unwired(
            f"{self.name} is not in the partition {partition:#06x}; add it at the subnet manager"
        )

    def _set_key(self, iov: Path, function: Function, index: str) -> list[str]:
        path = iov / function.slot / self._port() / "pkey_idx/0"
        try:
            if _read(path) != index:
                path.write_text(index)
        except OSError as error:
            return [f"cannot write {index} to {path}: {error.strerror}"]
        return []


def _read(path: Path) -> str:
    return path.read_text().strip()


def _mac_in(guid: str) -> str | None:
    """A port's GUID is its MAC address with two zero bytes in the middle."""
    octets = bytes.fromhex(guid.replace(":", ""))
    if len(octets) != 8 or any(octets[3:5]) or not any(octets):
        return None
    return (octets[:3] + octets[5:]).hex(":")
