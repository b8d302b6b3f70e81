"""A random cloud with its VMs running, the questions to ask about it, and the packets to send."""

import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from ipaddress import ip_address

from ml2core.explain import Answer, Question
from ml2core.lab import daemons, machines, vms
from ml2core.lab.processes import Daemon
from tests.processes import eventually

from . import prober, tagger
from .building import FAR, NEAR, PORTS, Builder, addresses, prefixes

OUTSIDE = "outside"


@dataclass
class Case:
    question: Question
    #: The machine that sends, and the one that must answer. With None, any may.
    sender: str
    receiver: str | None
    answer: Answer | None = None
    tries: int = 0

    @property
    def outcome(self):
        """ "arrives", "unknown", or the kind of hop that stops it."""
        stop = self.answer.stopped_by
        return stop["kind"] if stop else "arrives" if self.answer.arrives else "unknown"


def fixed(port):
    return [each["ip_address"] for each in port["fixed_ips"]]


class Trial:
    def __init__(self, cloud, dice, *, has_firewall):
        self.cloud, self.dice = cloud, dice
        self.built = Builder(cloud, dice, has_firewall=has_firewall)
        self._probers, self._tokens = {}, itertools.count()
        self._source_ports = iter(dice.sample(range(40005, 50000, 25), 400))
        others = [*range(32768, 40000), *range(50001, 61000)]
        self._any_port = itertools.cycle(dice.sample(others, len(others)))
        self._plug_vms()
        self._prepare_outside()
        self._spoil()

    def _plug_vms(self):
        built, hosts = self.built, [each.name for each in self.cloud.lab.hosts]
        # Linux bridge needs 802.1Q for a trunk. Two of the local network's ports share a host.
        placed = {built.parent["id"]: "ovs2", built.local[0]["id"]: "lb1"}
        placed |= {built.local[1]["id"]: "lb1", built.local[2]["id"]: "ovs2"}
        placed = {port["id"]: self.dice.choice(hosts) for port in built.vms} | placed

        def plug(port):
            if port is built.subport:
                machine = self._plug_subport(port)
            else:
                machine = self.cloud.plug(port, placed[port["id"]])
            further = built.extra_addresses.get(port["id"], ())
            self._start_prober(port["id"], machine, fixed(port), further)

        with ThreadPoolExecutor(12) as pool:
            list(pool.map(plug, [each for each in built.vms if each is not built.subport]))
        plug(built.subport)

    def _plug_subport(self, port):
        lab, name = self.cloud.lab, vms.machine_name(port["id"])
        parent = self.cloud.machine(vms.machine_name(self.built.parent["id"]))
        self.cloud.cleanup.callback(vms.unplug, lab, port["id"])
        machines.add(lab, name)
        machines.wire(lab, name, "eth0", parent.name, "wire")
        parent.run("sysctl", "net.ipv6.conf.wire.disable_ipv6=1", "net.ipv4.conf.wire.arp_ignore=8")
        parent.run("ip", "link", "set", "dev", "wire", "up")
        machine = self.cloud.machine(name)
        machine.run("ip", "link", "set", "dev", "eth0", "address", port["mac_address"], "up")
        number = int(port["name"][2])
        for address, prefix, gateway in zip(
            fixed(port), prefixes(number), addresses(number, 1), strict=True
        ):
            own = f"{address}/{prefix.partition('/')[2]}"
            machine.run("ip", "address", "add", own, "dev", "eth0", *["nodad"] * (":" in own))
            machine.run("ip", "route", "add", "default", "via", gateway)
        assert (
            parent.spawn(sys.executable, "-IS", tagger.__file__, 7).stdout.readline() == "ready\n"
        )
        return machine

    def _start_prober(self, name, machine, own, further):
        commands = machines.inside(self.cloud.lab, machine.name)
        if further:
            # ARP must not ask in the name of an address that port security drops.
            commands.run("sysctl", "net.ipv4.conf.eth0.arp_announce=2")
            lines = [("address", "add", a, "dev", "eth0", *["nodad"] * (":" in a)) for a in further]
            assert not commands.batch("ip", lines)
        settings = json.dumps([name, [*own, *further], PORTS])
        self._probers[name] = process = machine.spawn(
            sys.executable, "-IS", prober.__file__, settings
        )
        assert process.stdout.readline() == "ready\n"

    def _prepare_outside(self):
        """It has an address beyond the external network too, and perhaps routes into the cloud."""
        built, outside, undo = self.built, self.cloud.machine(OUTSIDE), self.cloud.cleanup.callback
        for address in FAR:
            undo(outside.run, "ip", "address", "delete", address, "dev", "eth0")
        # An earlier cloud's routers had the same addresses.
        outside.run("ip", "neighbour", "flush", "all")
        self._start_prober(OUTSIDE, outside, NEAR, FAR)
        if not built.is_routed:
            return
        borders = {n: built.routers[built.exits[home]] for n, home in built.home.items()}
        borders |= {7: built.stopped_router, 10: built.other_router, 11: built.routers[0]}
        borders |= {20: built.routers[0], 21: built.routers[built.exits[1]]}
        for number, router in borders.items():
            for each in router["external_gateway_info"]["external_fixed_ips"]:
                prefix = prefixes(number)[":" in each["ip_address"]]
                outside.run("ip", "route", "add", prefix, "via", each["ip_address"])
                undo(outside.run, "ip", "route", "delete", prefix)
        for setting in ("net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding"):
            outside.run("sysctl", f"{setting}=1")
            undo(outside.run, "sysctl", f"{setting}=0")

    def _spoil(self):
        built, dice = self.built, self.dice
        built.update("networks", built.networks[5], admin_state_up=False)
        built.update("routers", built.stopped_router, admin_state_up=False)
        down = [built.spoilt[0], *([built.parent] if dice.random() < 0.25 else [])]
        down += [dice.choice(built.interfaces[4:-1])] if dice.random() < 0.4 else []
        for port in down:
            built.update("ports", port, admin_state_up=False)
        # Unbound, on a host that has no agent, or on one that does not have its device.
        here = self.cloud.api.request("GET", f"ports/{built.spoilt[1]['id']}")["binding:host_id"]
        host = dice.choice(["", "nowhere", "lb2" if here != "lb2" else "lb1"])
        built.update("ports", built.spoilt[1], **{"binding:host_id": host})
        down += [built.spoilt[1], *([built.subport] if built.parent in down else [])]
        up = {p["id"] for p in (*built.vms, *built.interfaces[:-1]) if p not in down}
        eventually(lambda: up <= {p["id"] for p in self.cloud.api.find("ports", status="ACTIVE")})

    def case(self):
        """A random question."""
        dice, built = self.dice, self.built
        protocol = dice.choice(["tcp", "udp", "icmp"])
        asked = {"protocol": protocol, "outside_routes": built.is_routed}
        if protocol != "icmp":
            asked["port"] = dice.choice(PORTS)
            asked["source_port"] = next(self._source_ports) if dice.random() < 0.3 else None
        version = int(dice.random() < 0.3)
        asked["ip_version"] = (4, 6)[version]
        port = dice.choice(built.vms + built.ordinary)
        sender, source = port["id"], dice.choice([port["id"], port["name"]])
        if dice.random() < 0.15:
            sender, source, port = OUTSIDE, dice.choice([NEAR, FAR])[version], None
        elif sender in built.extra_addresses and dice.random() < 0.4:
            asked["source_address"] = ip_address(built.extra_addresses[sender][version])
        target, receiver = self._target(port, version)
        return Case(Question(source, target, **asked), sender, receiver)

    def _target(self, sender, version):
        dice, built = self.dice, self.built
        near = [p for p in built.vms if sender and p["network_id"] == sender["network_id"]]
        port, neighbour = (
            dice.choice(built.vms + built.ordinary),
            dice.choice(near or built.forwarded),
        )
        floating = dice.choice([*built.floating, built.floating[-1], built.floating[-1]])
        holder, pairs = next(iter(built.extra_addresses.items()))
        has_pairs = any(p["id"] == holder and p["allowed_address_pairs"] for p in built.vms)
        gateway = built.routers[0]["external_gateway_info"]["external_fixed_ips"]
        routers = (
            fixed(dice.choice(built.interfaces)),
            sorted(each["ip_address"] for each in gateway),
        )
        return dice.choice(
            [
                *[(port["id"], port["id"])] * 7,
                *[(neighbour["name"], neighbour["id"])] * 3,
                (fixed(port)[-version], None),
                (built.unused["id"], None),
                *[(floating["floating_ip_address"], floating["port_id"])] * 4,
                *[(dice.choice([NEAR, FAR])[version], OUTSIDE)] * 3,
                (next(a for a in dice.choice(routers) if (":" in a) == version), None),
                (pairs[version], holder) if has_pairs else (addresses(2, 99)[version], None),
            ]
        )

    def probe(self, cases):
        """Send them all at once. For each, whether the right machine's answer came back."""
        tokens = [f"{next(self._tokens):08}" for _ in cases]
        batches = {name: [] for name in self._probers}
        for token, case in zip(tokens, cases, strict=True):
            source, target = (case.answer.packet[end] for end in ("source", "destination"))
            # In user space, Open vSwitch 3.1 can crash if a connection repeats one that has just
            # expired. So each try takes another port, and no rule tells those apart.
            port = source["port"] + case.tries % 20 if source["port"] else next(self._any_port)
            case.tries += 1
            ends = [source["address"], port, target["address"], target["port"]]
            batches[case.sender].append([token, case.question.protocol, *ends])
        answers = {k: v for said, _ in self._exchange(batches).values() for k, v in said.items()}
        heard = {
            name: pings for name, (_, pings) in self._exchange(dict.fromkeys(batches, ())).items()
        }

        def arrived(token, case):
            if case.receiver is None or not answers[token]:
                return bool(answers[token])
            return answers[token] == case.receiver or token in heard[case.receiver]

        return list(map(arrived, tokens, cases))

    def restart_crashed_switches(self):
        """Whether the fault that `probe` tries to avoid has stopped any. Their hosts were down."""
        lab = self.cloud.lab
        switches = (Daemon(lab, host.name, "ovs-vswitchd") for host in lab.hosts)
        crashed = [each for each in switches if each.log.exists() and not each.pid]
        for each in crashed:
            last_line = each.log.read_text().splitlines()[-1]
            assert "lib/conntrack.c" in last_line, last_line
            print(f"{each} has crashed, and is restarted: {last_line}")
            daemons.start(lab, each.machine, each.name)
        return bool(crashed)

    def _exchange(self, batches):
        for name, probes in batches.items():
            print(json.dumps(probes), file=self._probers[name].stdin, flush=True)
        return {name: json.loads(self._probers[name].stdout.readline()) for name in batches}
