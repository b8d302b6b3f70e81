"""Just enough of DHCP and DHCPv6 to see every option that a server sends."""

import os
import socket
import struct
from ipaddress import ip_address

from ml2core.testing.machines import Machine, received

COOKIE = bytes([99, 130, 83, 99])


class Client(Machine):
    def plug(self, host, port):
        self.mac = bytes.fromhex(port["mac_address"].replace(":", ""))
        outer = f"vm{port['id'][:8]}"
        self.ip(
            f"link add name eth0 address {port['mac_address']} type veth "
            f"peer name {outer} netns {host.pid}",
            "address add fe80::" + self.mac[4:].hex() + "/64 dev eth0 nodad",
            "link set dev eth0 addrgenmode none",
            "link set dev eth0 up",
        )
        host.run("ip", "link", "set", "dev", outer, "master", "br0", "up")
        return self

    def lease(self, *wanted):
        """The address and the options by number; None if no lease is given."""
        asked = bytes([55, 6 + len(wanted), 1, 3, 6, 26, 121, 249, *wanted])
        if offer := self._ask(bytes([53, 1, 1]) + asked):
            choice = bytes([50, 4]) + ip_address(offer[0]).packed + bytes([54, 4]) + offer[1][54]
            reply = self._ask(bytes([53, 1, 3]) + choice + asked)
            return reply if reply and reply[1][53] == b"\5" else None
        return None

    def lease6(self, stateful=True, wanted=(23, 24, 59)):
        """The addresses, and the options by number."""
        options = {1: b"\0\3\0\1" + self.mac, 6: struct.pack(f"!{len(wanted)}H", *wanted)}
        options |= {3: bytes(12), 14: b""} if stateful else {}
        body = b"".join(struct.pack("!HH", k, len(v)) + v for k, v in options.items())
        message = bytes([1 if stateful else 11]) + os.urandom(3) + body
        if not (reply := self._exchange(socket.AF_INET6, 546, "ff02::1:2", 547, message)):
            return None
        found = dict(_split(reply[4:], "!HH"))
        held = _split(found.get(3, b"")[12:], "!HH")
        return [str(ip_address(value[:16])) for number, value in held if number == 5], found

    def resolve(self, server, name):
        labels = b"".join(bytes([len(each)]) + each.encode() for each in name.split("."))
        query = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels + b"\0\0\1\0\1"
        reply = self._exchange(socket.AF_INET, 0, server, 53, query)
        return reply and str(ip_address(reply[-4:]))

    def _ask(self, options):
        header = bytes([1, 1, 6, 0]) + os.urandom(4) + b"\0\0\x80\0" + bytes(16) + self.mac
        largest = bytes([57, 2, 5, 0])
        message = header.ljust(236, b"\0") + COOKIE + options + largest + b"\xff"
        if not (reply := self._exchange(socket.AF_INET, 68, "255.255.255.255", 67, message)):
            return None
        return str(ip_address(reply[16:20])), dict(_split(reply[240:], "BB"))

    def _exchange(self, family, own_port, address, port, message):
        with self.open(family, socket.SOCK_DGRAM) as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
            sock.bind(("", own_port))
            try:
                sock.sendto(message, (address, port))
            except OSError:
                # The link is not ready yet.
                return None
            return next(received(sock, 0.5), None)


def _split(data, header):
    size = struct.calcsize(header)
    while len(data) >= size and data[0] != 255:
        number, length = struct.unpack(header, data[:size])
        yield number, data[size : size + length]
        data = data[size + length :]
