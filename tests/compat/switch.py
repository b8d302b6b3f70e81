"""A switch on loopback, which speaks a command line and NETCONF over real SSH."""

import contextlib
import re
import socket
import threading

import paramiko

from tests.processes import free_port

USER, PASSWORD, ENABLE_SECRET = "netops", "hunter2-of-the-switch", "enable-of-the-switch"

_ANSWERS = {
    "terminal width 511": "Width set to 511 columns.",
    "terminal length 0": "Pagination disabled.",
}
_END = b"]]>]]>"
_BASE = 'xmlns="urn:ietf:params:xml:ns:netconf:base:1.0"'
_HELLO = f"""<hello {_BASE}><capabilities>
<capability>urn:ietf:params:netconf:base:1.0</capability>
<capability>urn:ietf:params:netconf:capability:writable-running:1.0</capability>
</capabilities><session-id>1</session-id></hello>"""


class Switch:
    """`received` holds the configuration commands, or the XML of each edit-config."""

    def __init__(self):
        self.port = free_port()
        self.password = PASSWORD
        self.connections = 0
        self.received = []
        self._key = paramiko.ECDSAKey.generate()
        self._listener = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        _in_thread(self._accept, self._listener)

    def stop(self):
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._listener.close()
            self._listener = None

    def take(self):
        received, self.received = self.received, []
        return received

    def _accept(self, listener):
        while True:
            connection, _ = listener.accept()
            self.connections += 1
            transport = paramiko.Transport(connection)
            transport.add_server_key(self._key)
            transport.start_server(threading.Event(), _Session(self))


class _Session(paramiko.ServerInterface):
    def __init__(self, switch):
        self._switch = switch

    def check_auth_password(self, username, password):
        right = (username, password) == (USER, self._switch.password)
        return paramiko.AUTH_SUCCESSFUL if right else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_pty_request(self, *_):
        return True

    def check_channel_shell_request(self, channel):
        _in_thread(self._command_line, channel)
        return True

    def check_channel_subsystem_request(self, channel, name):
        _in_thread(self._netconf, channel)
        return name == "netconf"

    def _command_line(self, channel):
        prompt = "leaf>"
        channel.sendall(prompt)
        for raw in _split(channel, b"\n"):
            line = echo = raw.strip("\r\0 ")
            if prompt == "Password: ":
                prompt, echo = "leaf#" if line == ENABLE_SECRET else "leaf>", ""
            elif line == "enable":
                prompt = "Password: "
            elif line == "configure terminal" and prompt == "leaf#":
                prompt = "leaf(config)#"
            elif line == "end":
                prompt = "leaf#"
            elif line and "config" in prompt:
                self._switch.received.append(line)
            elif line == "exit":
                break
            channel.sendall("\r\n".join([echo, *filter(None, [_ANSWERS.get(line)]), prompt]))
        channel.close()

    def _netconf(self, channel):
        # The client speaks first here, or its greeting could overtake the subsystem's grant.
        for message in _split(channel, _END):
            if "edit-config" in message:
                self._switch.received.append(message)
            if found := re.search(r'message-id="[^"]+"', message):
                channel.sendall(f"<rpc-reply {_BASE} {found[0]}><ok/></rpc-reply>".encode() + _END)
            else:
                channel.sendall(_HELLO.encode() + _END)


def _split(channel, end):
    pending = b""
    while data := channel.recv(65536):
        *whole, pending = (pending + data).split(end)
        yield from (each.decode() for each in whole)


def _in_thread(function, argument):
    def run():
        with contextlib.suppress(OSError, EOFError):
            function(argument)

    threading.Thread(target=run, daemon=True).start()
