"""The part of the datapath contract that tests trunks.

Frames are tagged by hand, so the VMs' kernel needs no 802.1Q.
"""

import select
import socket
import struct
import uuid
from collections.abc import Iterator

from ml2core.api.datapath import Rule, Segment, tap_name

from . import frames
from .machines import SILENCE, Vm, eventually
from .site import Site, SiteFixtures

# The kernel takes the tag off a frame that arrives, and gives it in a `tpacket_auxdata`.
_SOL_PACKET, _PACKET_AUXDATA = 263, 8
_AUXDATA = struct.Struct("16xH2x")


class TrunkTests(SiteFixtures):
    def subport(self, site: Site, parent: Vm, number: int, segment: Segment, vlan: int) -> Vm:
        """Only its port and its addresses are of use: its frames are the parent's to send."""
        site.requires("trunks")
        child = site.vm(site.hosts.index(parent.host), number, segment)
        self.remove_device(child)
        child.change(device=tap_name(child.port_id), parent_device=parent.port.device, vlan=vlan)
        return child

    def test_a_tag_on_a_trunk_leads_to_its_subports_network_alone(self, site: Site) -> None:
        parent, neighbour = site.pair()
        blue, green = (site.new_segment(self.network_types[0]) for _ in range(2))
        first = self.subport(site, parent, 3, blue, 101)
        second = self.subport(site, parent, 4, green, 4094)
        far, near = site.vm(1, 5, blue), site.vm(0, 6, green)
        site.apply()
        assert eventually(lambda: parent.connects(neighbour))
        for child, peer, stranger in ((first, far, near), (second, near, far)):
            tag = child.port.vlan
            assert eventually(lambda: _arrives(parent, child, peer, tag) == {0})  # noqa: B023
            assert _arrives(peer, peer, parent, to=child) == {tag}
            assert _arrives(peer, peer, parent) == {tag}
            assert not _arrives(parent, child, stranger, tag)
            assert not _arrives(parent, child, neighbour, tag)
            assert not _arrives(neighbour, neighbour, parent, tag)
        assert not _arrives(parent, first, far) | _arrives(parent, first, far, 102)

    def test_a_subport_follows_its_tag_and_its_state_and_then_goes(self, site: Site) -> None:
        parent, blue = site.vm(0, 1), site.new_segment(self.network_types[0])
        child, peer = self.subport(site, parent, 2, blue, 101), site.vm(0, 3, blue)

        def open_tags() -> set[int]:
            sent = {tag for tag in (101, 102) if _arrives(parent, child, peer, tag)}
            return sent | _arrives(peer, peer, parent)

        for vlan, up in ((101, True), (102, True), (102, False), (102, True)):
            child.change(vlan=vlan, admin_state_up=up)
            site.apply()
            assert eventually(lambda: open_tags() == ({vlan} if up else set()))  # noqa: B023
        site.vms.remove(child)
        site.restart()
        site.apply()
        assert eventually(lambda: not open_tags())
        assert parent.host.datapath.devices().keys() == {parent.port.device, peer.port.device}

    def test_a_subport_has_its_own_filter(self, site: Site) -> None:
        site.requires("sources")
        site.requires("rules")
        parent, blue = site.vm(0, 1), site.new_segment(self.network_types[0])
        child, peer = self.subport(site, parent, 2, blue, 101), site.vm(1, 3, blue)
        parent.change(sources=parent.own_sources(), rules=frozenset())
        rules = frozenset({Rule("egress", 4), Rule("ingress", 4, 17, (53, 53))})
        child.change(sources=child.own_sources(), rules=rules)
        site.apply()

        def sends(source: str) -> set[int]:
            content = frames.udp(source, peer.addresses[4], (9, 9))
            return _arrives(parent, child, peer, 101, peer, content)

        def gets(port: int) -> set[int]:
            content = frames.udp(peer.addresses[4], child.addresses[4], (7, port))
            return _arrives(peer, peer, parent, None, child, content)

        assert eventually(lambda: sends(child.addresses[4]) and gets(53) == {101})
        assert not sends(parent.addresses[4]) | gets(54)


def _arrives(
    sender: Vm,
    source: Vm,
    receiver: Vm,
    tag: int | None = None,
    to: Vm | None = None,
    content: bytes | None = None,
) -> set[int]:
    """Send a frame, by default of full size, from `source`'s MAC. Return the tags that it has."""
    content = content or b"\x88\xb6" + uuid.uuid4().bytes.ljust(source.port.segment.mtu, b"x")
    with sender.capture() as out, receiver.capture() as into:
        into.setsockopt(_SOL_PACKET, _PACKET_AUXDATA, 1)
        out.send(source.frame(frames.tagged(tag, content) if tag else content, to))
        return {found for found, frame in _tagged_frames(into) if frame[12:] == content}


def _tagged_frames(sock: socket.socket) -> Iterator[tuple[int, bytes]]:
    """Each with its VLAN id, which is 0 for none."""
    while select.select([sock], [], [], SILENCE)[0]:
        frame, [(_, _, auxdata)], _, _ = sock.recvmsg(65536, socket.CMSG_SPACE(_AUXDATA.size))
        yield _AUXDATA.unpack(auxdata)[0] & 0xFFF, frame
