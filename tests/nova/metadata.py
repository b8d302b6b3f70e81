"""`ml2 agent metadata` in front of Nova's metadata API. The test takes the proxy's place."""

import contextlib
import http.client
import os
import socket
import subprocess
from urllib.parse import urlsplit

from tests.processes import ML2


class MetadataAgent:
    def __init__(self, stack, folder):
        self.socket, ini = folder / "socket", folder / "agent.ini"
        nova = urlsplit(stack.values["NOVA_METADATA_URL"])
        settings = {
            "state_path": folder,
            "transport_url": stack.values["TRANSPORT_URL"],
            "metadata_proxy_socket": self.socket,
            "metadata_proxy_user": os.getuid(),
            "metadata_proxy_shared_secret": stack.values["NOVA_METADATA_SECRET"],
            "nova_metadata_host": nova.hostname,
            "nova_metadata_port": nova.port,
        }
        ini.write_text("[DEFAULT]\n" + "".join(f"{k} = {v}\n" for k, v in settings.items()))
        self._process = subprocess.Popen([ML2, "agent", "metadata", "--config-file", ini])

    def close(self):
        self._process.kill()
        self._process.wait()

    def ask(self, network, address, path):
        """The status and the body that the guest with this address gets."""
        headers = {"X-Neutron-Network-ID": network["id"], "X-Forwarded-For": address}
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(self.socket))
            connection.request("GET", path, headers=headers)
            reply = connection.getresponse()
            return reply.status, reply.read()
