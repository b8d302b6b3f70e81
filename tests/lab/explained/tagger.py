"""Runs in a trunk's VM, in place of a VLAN device, since the kernel may lack 802.1Q.

It joins the device `wire` with the tag given to eth0, untagged.
"""

import contextlib
import select
import socket
import struct
import sys

_SOL_PACKET, _AUXDATA, _EVERYTHING = 263, 8, 3


def main(tag):
    trunk, wire = (socket.socket(socket.AF_PACKET, socket.SOCK_RAW) for _ in range(2))
    trunk.setsockopt(_SOL_PACKET, _AUXDATA, 1)
    trunk.bind(("eth0", _EVERYTHING))
    wire.bind(("wire", _EVERYTHING))
    print("ready", flush=True)
    while True:
        for side in select.select([trunk, wire], [], [])[0]:
            with contextlib.suppress(OSError):
                frame, extra, _, (_, _, kind, *_) = side.recvmsg(9000, 64)
                if kind == socket.PACKET_OUTGOING:
                    continue
                if side is wire:
                    trunk.send(frame[:12] + struct.pack("!HH", 0x8100, tag) + frame[12:])
                # The kernel has taken the tag out of the frame, and reports it beside it.
                elif struct.unpack_from("H", extra[0][2], 16)[0] & 0xFFF == tag:
                    wire.send(frame)


if __name__ == "__main__":
    main(int(sys.argv[1]))
