"""The SR-IOV datapath on emulated Intel 82576 cards, which take settings and pass no packets."""

from pathlib import Path

import pytest

from ml2core.api.commands import Commands
from ml2core.testing.machines import PATIENCE, eventually
from tests.agent.any_card import AnyCardTests

pytestmark = pytest.mark.kernel

COMMANDS = Commands(timeout=3 * PATIENCE)


class EmulatedCard:
    """It does to a function what libvirt does."""

    def __init__(self, name):
        self.name, self._folder = name, Path("/sys/class/net", name)
        (self._folder / "device/sriov_numvfs").write_text("4")
        self._functions = [(self._folder / f"device/virtfn{n}").resolve() for n in range(4)]
        self.slots = [function.name for function in self._functions]
        COMMANDS.run("ip", "link", "set", "dev", name, "up")

    def has_link(self):
        return (self._folder / "operstate").read_text() == "up\n"

    def settings(self, number):
        return COMMANDS.json("ip", "-json", "link", "show", self.name)[0]["vfinfo_list"][number]

    def set(self, number, **settings):
        for name, value in settings.items():
            COMMANDS.run("ip", "link", "set", "dev", self.name, "vf", number, name, value)

    def pass_through(self, number, mac):
        """With no driver, it is as absent from the host as with vfio-pci, which needs an IOMMU."""
        self.set(number, mac=mac)
        Path("/sys/bus/pci/drivers/igbvf/unbind").write_text(self.slots[number])

    def add_macvtap(self, number, mac):
        [device] = self._functions[number].glob("net/*")
        COMMANDS.run("ip", "link", "add", "link", device.name, "address", mac, "type", "macvtap")

    def take_back(self, number):
        Path("/sys/bus/pci/drivers/igbvf/bind").write_text(self.slots[number])


@pytest.fixture
def cards():
    COMMANDS.run("modprobe", "--all", "igb", "igbvf", "macvtap")
    cards = EmulatedCard("eth0"), EmulatedCard("eth1")
    # A card takes no rate while its link is down.
    assert eventually(lambda: all(card.has_link() for card in cards))
    yield cards
    for card in cards:
        Path("/sys/class/net", card.name, "device/sriov_numvfs").write_text("0")


class TestEmulatedCards(AnyCardTests):
    @pytest.fixture
    def commands(self):
        return COMMANDS
