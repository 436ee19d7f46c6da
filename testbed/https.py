"""A small JSON server on loopback."""

import json
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

Respond = Callable[[BaseHTTPRequestHandler], tuple[int, object]]


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving_json(respond: Respond, certificate: Path, key: Path) -> Iterator[str]:
    """Yields its address. `respond` gives a status and a document."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            status, document = respond(self)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body := json.dumps(document).encode())))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self) -> None:
            self.do_GET()

        def log_message(self, *_: object) -> None:
            pass

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    with _Server(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
