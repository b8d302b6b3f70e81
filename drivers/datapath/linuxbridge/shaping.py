"""Rate limits, as token buckets.

A queue only delays what a device sends, which for a tap is what the VM receives. What the VM
sends takes a detour through an ifb device, and is delayed there. Others, such as libvirt, shape
taps too, so our buckets have a handle of their own, and our filters a priority.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ml2core.api.commands import Commands
from ml2core.api.datapath import Port, RateLimit

from .links import OWNER, Line, Link, Step, run_steps

_BYTES_IN_A_KILOBIT = 125
_QUEUE_SECONDS = 0.05
# tc keeps a burst in 32 bits, both as bytes and as time.
_MAX_BURST_BYTES = 2**30
_MAX_BURST_SECONDS = 60
_LARGEST_HEADER = 18
_HANDLE = "6d6c:"
_PRIORITY = 0x6D6C


def read_queues(commands: Commands) -> Sequence[Mapping[str, Any]]:
    """Those that matter here: our buckets, and the hooks for what devices receive."""
    qdiscs = commands.json("tc", "-json", "qdisc", "show")
    return [qdisc for qdisc in qdiscs if _is_our_bucket(qdisc) or qdisc["kind"] == "ingress"]


def apply_limits(
    commands: Commands,
    ports: Sequence[Port],
    links: Mapping[str, Link],
    queues: Callable[[], Sequence[Mapping[str, Any]]],
) -> dict[str, str]:
    detours = {_ifb_name(port): port for port in ports if port.qos.egress}
    failed = run_steps(commands, "ip", list(_make_detours(detours, links)))
    qdiscs = queues() if ports else []
    buckets = {q["dev"]: q["options"] for q in qdiscs if _is_our_bucket(q)}
    hooked = {q["dev"] for q in qdiscs if q["kind"] == "ingress"}
    diverted = _diverted(commands, [p.device for p in detours.values() if p.device in hooked])
    steps: list[Step] = []
    for port in ports:
        tap, ifb, mtu = port.device, _ifb_name(port), port.segment.mtu
        lines = list(_bucket(tap, port.qos.ingress, mtu, buckets.get(tap)))
        if tap in hooked and ifb not in diverted:
            priorities = _filter_priorities(commands, tap)
            if priorities == {_PRIORITY}:
                lines.append(["qdisc", "del", "dev", tap, "ingress"])
                hooked.remove(tap)
            elif _PRIORITY in priorities:
                lines.append(["filter", "del", "dev", tap, "ingress", "pref", _PRIORITY])
        if port.qos.egress and port.id not in failed:
            lines += _bucket(ifb, port.qos.egress, mtu, buckets.get(ifb))
            if ifb not in diverted:
                everything = ["pref", _PRIORITY, "u32", "match", "u32", 0, 0]
                redirect = ["action", "mirred", "egress", "redirect", "dev", ifb]
                if tap not in hooked:
                    lines.append(["qdisc", "add", "dev", tap, "ingress"])
                lines.append(["filter", "add", "dev", tap, "ingress", *everything, *redirect])
        steps += [(line, [port.id]) for line in lines]
    failed |= run_steps(commands, "tc", steps)
    unused = [n for n, link in links.items() if link.owned and link.kind == "ifb"]
    commands.batch("ip", [["link", "delete", "dev", n] for n in unused if n not in detours])
    return failed


def _is_our_bucket(qdisc: Mapping[str, Any]) -> bool:
    return (qdisc["kind"], qdisc["handle"], qdisc.get("root")) == ("tbf", _HANDLE, True)


def _filter_priorities(commands: Commands, tap: str) -> set[int]:
    filters = commands.run("tc", "filter", "show", "dev", tap, "ingress", ok=(0, 1))
    return set(map(int, re.findall(r"^filter .*?\bpref (\d+)", filters, re.MULTILINE)))


def _ifb_name(port: Port) -> str:
    return f"ifb{port.device[3:]}"


def _make_detours(detours: Mapping[str, Port], links: Mapping[str, Link]) -> Iterator[Step]:
    for name, port in detours.items():
        if name not in links:
            yield ["link", "add", "name", name, "type", "ifb"], [port.id]
        if name not in links or not links[name].up:
            yield ["link", "set", "dev", name, "alias", OWNER, "up"], [port.id]


def _diverted(commands: Commands, taps: Sequence[str]) -> set[str]:
    """The ifb devices to which these taps' filters lead."""
    if not taps:
        return set()
    script = "".join(f"filter show dev {tap} ingress\n" for tap in taps)
    filters = commands.run("tc", "-force", "-batch", "-", stdin=script, ok=(0, 1))
    return set(re.findall(r"Redirect to device (ifb[\w-]+)", filters))


def _bucket(
    device: str, limit: RateLimit | None, mtu: int, actual: Mapping[str, Any] | None
) -> Iterator[Line]:
    if limit is None:
        if actual is not None:
            yield ["qdisc", "del", "dev", device, "root"]
        return
    rate = max(limit.kbps, 1) * _BYTES_IN_A_KILOBIT
    queue = min(int(rate * _QUEUE_SECONDS), _MAX_BURST_BYTES)
    burst = limit.burst_kbits * _BYTES_IN_A_KILOBIT or queue
    # A bucket that holds less than a frame would pass nothing.
    frame = mtu + _LARGEST_HEADER
    burst = max(min(burst, rate * _MAX_BURST_SECONDS, _MAX_BURST_BYTES), frame)
    # The kernel reports the burst after rounding it to whole microseconds.
    if not (
        actual
        and actual["rate"] == rate
        and math.isclose(actual["burst"], burst, abs_tol=2 + rate * 2e-6)
    ):
        sizes = ["rate", f"{rate}bps", "burst", burst, "limit", burst + max(queue, 10 * frame)]
        yield ["qdisc", "replace", "dev", device, "root", "handle", _HANDLE, "tbf", *sizes]
