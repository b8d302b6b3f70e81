"""Ethernet frames built by hand, so that a test can send what no kernel would."""

import ipaddress
import struct

BROADCAST = "ff:ff:ff:ff:ff:ff"
_ICMP, _UDP, _ICMPV6 = 1, 17, 58


def ethernet(source: str, destination: str, content: bytes) -> bytes:
    """`content` begins with its ethertype, as what the other functions return does."""
    return _mac(destination) + _mac(source) + content


def tagged(vlan_id: int, content: bytes, ethertype: int = 0x8100) -> bytes:
    return struct.pack("!HH", ethertype, vlan_id) + content


def arp(mac: str, sender: str, target: str, *, reply: bool = False) -> bytes:
    head = struct.pack("!HHHBBH", 0x0806, 1, 0x0800, 6, 4, 2 if reply else 1)
    return head + _mac(mac) + _ip(sender) + bytes(6) + _ip(target)


def udp(source: str, destination: str, ports: tuple[int, int]) -> bytes:
    return _packet(source, destination, _UDP, struct.pack("!HHHH", *ports, 40, 0) + bytes(32), 6)


def icmp(source: str, destination: str, kind: int, body: bytes = bytes(28)) -> bytes:
    protocol = _ICMPV6 if ":" in source else _ICMP
    return _packet(source, destination, protocol, bytes([kind, 0, 0, 0]) + body, 2)


def advertisement(source: str, target: str) -> bytes:
    """An unsolicited neighbour advertisement, which claims `target`."""
    return icmp(source, "ff02::1", 136, b"\x20\0\0\0" + _ip(target))


def _packet(source: str, destination: str, protocol: int, data: bytes, checksum_at: int) -> bytes:
    addresses = _ip(source) + _ip(destination)
    pseudo = b"" if protocol == _ICMP else addresses + struct.pack("!HH", protocol, len(data))
    data = data[:checksum_at] + _checksum(pseudo + data) + data[checksum_at + 2 :]
    if ":" in source:
        return struct.pack("!HIHBB", 0x86DD, 6 << 28, len(data), protocol, 255) + addresses + data
    head = struct.pack("!BBHIBB", 0x45, 0, 20 + len(data), 0, 64, protocol)
    return b"\x08\x00" + head + _checksum(head + addresses) + addresses + data


def _checksum(data: bytes) -> bytes:
    return (0xFFFF - int.from_bytes(data) % 0xFFFF).to_bytes(2)


def _mac(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", ""))


def _ip(text: str) -> bytes:
    return ipaddress.ip_address(text).packed
