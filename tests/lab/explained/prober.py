"""Runs in a VM. It answers TCP and UDP with its name, and sends the probes that it reads.

Each line of input is a JSON list of probes, which are all sent at once. The line of output has
who answered each, or null; and the tokens of the pings that this machine has heard.
"""

import contextlib
import json
import socket
import struct
import sys
import threading
import time

SECONDS = 1.2
_ICMP = {socket.AF_INET: (1, 8, 0), socket.AF_INET6: (58, 128, 129)}


def family_of(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def forever(step, *arguments):
    def run():
        while True:
            with contextlib.suppress(OSError):
                step(*arguments)

    threading.Thread(target=run, daemon=True).start()


def answer_tcp(listener, name):
    def answer(connection):
        with contextlib.suppress(OSError), connection:
            connection.settimeout(SECONDS)
            connection.recv(100)
            connection.send(name)

    threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()


def answer_udp(server, name):
    server.sendto(name, server.recvfrom(100)[1])


def icmp_message(raw):
    data = raw.recv(2000)
    return data[20:] if raw.family == socket.AF_INET else data


def hear_ping(raw, heard):
    message = icmp_message(raw)
    if message[0] == _ICMP[raw.family][1]:
        heard.add(message[8:].decode(errors="replace"))


def ping(source, destination, token):
    protocol, request, reply = _ICMP[family_of(source)]
    body = struct.pack("!HH", int(token) % 0x10000, 1) + token.encode()
    checksum = 0xFFFF - int.from_bytes(bytes([request, 0]) + body) % 0xFFFF
    with socket.socket(family_of(source), socket.SOCK_RAW, protocol) as raw:
        raw.bind((source, 0))
        raw.connect((destination, 0))
        raw.send(struct.pack("!BBH", request, 0, checksum) + body)
        deadline = time.monotonic() + SECONDS
        while (left := deadline - time.monotonic()) > 0:
            raw.settimeout(left)
            # The errors that other pings cause are reported to this socket too.
            with contextlib.suppress(OSError):
                message = icmp_message(raw)
                if (message[0], message[4:]) == (reply, body):
                    return "pong"
    return None


def call(protocol, source, source_port, destination, port):
    kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
    with socket.socket(family_of(source), kind) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.settimeout(SECONDS)
        client.bind((source, source_port))
        client.connect((destination, port))
        client.send(b"who?")
        return client.recv(100).decode()


def send(probe, answers):
    token, protocol, source, source_port, destination, port = probe
    answers[token] = None
    with contextlib.suppress(OSError):
        if protocol == "icmp":
            answers[token] = ping(source, destination, token)
        else:
            answers[token] = call(protocol, source, source_port, destination, port)


def main(name, addresses, ports):
    heard = set()
    # A connection that was blocked halfway must not go on sending.
    for key, value in (("tcp_synack_retries", "0"), ("tcp_orphan_retries", "1")):
        with open(f"/proc/sys/net/ipv4/{key}", "w") as setting:
            setting.write(value)
    threading.stack_size(256 * 1024)
    for family, (protocol, _, _) in _ICMP.items():
        forever(hear_ping, socket.socket(family, socket.SOCK_RAW, protocol), heard)
    for port in ports:
        listener = socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
        forever(answer_tcp, listener, name.encode())
        for address in addresses:
            server = socket.socket(family_of(address), socket.SOCK_DGRAM)
            server.bind((address, port))
            forever(answer_udp, server, name.encode())
    print("ready", flush=True)
    for line in sys.stdin:
        answers = {}
        threads = [threading.Thread(target=send, args=[each, answers]) for each in json.loads(line)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        print(json.dumps([answers, list(heard)]), flush=True)


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
