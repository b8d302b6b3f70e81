"""A switch that only remembers its VLANs. Run it as `python -m ml2_tor.simulator PORT`."""

import argparse
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any, Self


class Switch(HTTPServer):
    """Listens on loopback. Inside a `with` block it serves from a thread."""

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        #: The `vni` and the `hosts` of each VLAN.
        self.vlans: dict[int, Any] = {}
        self.is_down = False

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Switch
    timeout = 5

    def _serve(self) -> None:
        status, reply = self._answer()
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_DELETE = _serve

    def _answer(self) -> tuple[int, object]:
        try:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            wanted = json.loads(body) if self.command == "PUT" else None
        except ValueError:
            return 400, "The body is not JSON."
        if self.server.is_down:
            return 503, "The switch is down."
        if (self.command, self.path) != ("GET", "/vlans"):
            if self.command == "GET" or not re.fullmatch("/vlans/[0-9]{1,4}", self.path):
                return 404, "Use GET /vlans, PUT /vlans/N or DELETE /vlans/N."
            number = int(self.path.removeprefix("/vlans/"))
            if self.command == "PUT":
                self.server.vlans[number] = wanted
            else:
                self.server.vlans.pop(number, None)
        return 200, self.server.vlans

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    Switch(parser.parse_args().port).serve_forever()
