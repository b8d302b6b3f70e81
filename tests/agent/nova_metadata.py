"""A stand-in for Nova's metadata API on loopback, which answers with what it was asked."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        asked = {"request": [self.command, self.path, body], "headers": self.headers.items()}
        self.send_response(int(self.path[1:]) if self.path[1:].isdecimal() else 200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(asked).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


def serve(cleanup, tls=None):
    server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Echo))
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    cleanup.callback(server.shutdown)
    return server


def instance(reply):
    """Whom Nova was asked about; or else the status, or None if nothing came back."""
    if reply and reply[0] == 200:
        return dict(json.loads(reply[1])["headers"])["X-Instance-ID"]
    return reply and reply[0]
