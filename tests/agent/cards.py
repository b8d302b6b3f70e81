"""Mock cards: their folders in sysfs, and what `ip link` does with them."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from ml2core.api.commands import CommandFailed, Commands

NO_MAC = "00:00:00:00:00:00"


@dataclass(frozen=True)
class MockIp(Commands):
    sysfs: Path = Path()
    #: Each change that was asked for, and the settings that the cards lack.
    changes: list = field(default_factory=list)
    lacking: set = field(default_factory=set)

    def require(self, packages):
        pass

    def run(self, *words, **options):
        match list(map(str, words)):
            case ["ip", "-json", "link", "show", "dev", name]:
                functions = json.loads((self.sysfs / name / "functions").read_text())
                return json.dumps([{"ifname": name, "vfinfo_list": functions}])
            case ["ip", "link", "set", "dev", name, "vf", number, *rest]:
                self.changes.append(" ".join(rest))
                settings = dict(zip(rest[::2], rest[1::2], strict=True))
                if any(settings.get(each, "0") != "0" for each in self.lacking):
                    raise CommandFailed(f"{self.changes[-1]}: Operation not supported")
                change(self.sysfs / name, int(number), settings)
                return ""
        raise AssertionError(f"unexpected command {words}")


def change(folder, number, settings):
    """`settings` are in the words of `ip link set`."""
    functions = json.loads((folder / "functions").read_text())
    function, rate = functions[number], functions[number]["rate"]
    for name, value in settings.items():
        if name in ("max_tx_rate", "min_tx_rate"):
            rate[name.removesuffix("_rate")] = int(value)
        elif name == "spoofchk":
            function[name] = value == "on"
        else:
            function[{"state": "link_state", "mac": "address", "guid": "port guid"}[name]] = value
    assert not 0 < rate["max_tx"] < rate["min_tx"], "`ip` refuses a minimum above the limit"
    # An agent may be reading it.
    (folder / f"next{number}").write_text(json.dumps(functions))
    (folder / f"next{number}").replace(folder / "functions")


class MockCard:
    """It has four free functions."""

    def __init__(self, sysfs, name, bus):
        self.name, self.folder = name, sysfs / name
        self.slots = [f"0000:{bus:02x}:10.{number}" for number in range(4)]
        (self.folder / "device").mkdir(parents=True)
        (self.folder / "device/sriov_numvfs").write_text("4\n")
        for number, slot in enumerate(self.slots):
            (sysfs / "pci" / slot / "net/vf").mkdir(parents=True)
            self._function(number).symlink_to(sysfs / "pci" / slot)
        fresh = {"address": NO_MAC, "spoofchk": True, "link_state": "auto"}
        functions = [{"vf": n, "rate": {"max_tx": 0, "min_tx": 0}, **fresh} for n in range(4)]
        (self.folder / "functions").write_text(json.dumps(functions))

    def settings(self, number):
        return json.loads((self.folder / "functions").read_text())[number]

    def set(self, number, **settings):
        change(self.folder, number, settings)

    def pass_through(self, number, **address):
        self.set(number, **address)
        shutil.rmtree(self._function(number) / "net")

    def add_macvtap(self, number, mac):
        macvtap = self._function(number) / "net/vf/upper_macvtap0"
        macvtap.mkdir()
        (macvtap / "address").write_text(f"{mac}\n")

    def take_back(self, number):
        shutil.rmtree(self._function(number) / "net", ignore_errors=True)
        (self._function(number) / "net/vf").mkdir(parents=True)

    def _function(self, number):
        return self.folder / f"device/virtfn{number}"
