"""A stand-in for Nova's metadata API. It checks each request as Nova does, and names its server."""

import hmac
import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT, SECRET = 8775, "lab"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        server = self.headers.get("X-Instance-ID", "")
        signature = hmac.digest(SECRET.encode(), server.encode("latin-1"), "sha256").hex()
        if self.headers.get("X-Instance-ID-Signature") != signature:
            self.send_error(HTTPStatus.FORBIDDEN)
        elif self.path != "/openstack/latest/meta_data.json":
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            data = {"uuid": server, "project_id": self.headers.get("X-Tenant-ID")}
            self.wfile.write(f"{json.dumps(data)}\n".encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", PORT), _Handler).serve_forever()
