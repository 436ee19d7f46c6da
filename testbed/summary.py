"""The kubelet's Summary API: its answers, and a server for them on loopback."""

import json
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

from testbed.machine import GI


def disk(when: float, free: int = 60 * GI, inodes_free: int = 900_000, capacity: int = 100 * GI) -> dict:
    sizes = {"availableBytes": free, "capacityBytes": capacity, "inodes": 1_000_000, "inodesFree": inodes_free}
    return {"time": _stamp(when)} | sizes


def written(uid: str, when: float, *, layer: int = 0, logs: int = 0, empty_dir: int = 0, inodes: int = 10) -> dict:
    def files(size: int, count: int) -> dict:
        return {"time": _stamp(when), "usedBytes": size, "inodesUsed": count}

    return {
        "podRef": {"name": "pod", "namespace": "default", "uid": uid},
        "containers": [{"name": "main", "rootfs": files(layer, 1), "logs": files(logs, 1)}],
        "volume": [{"name": "scratch"} | files(empty_dir, inodes - 2)],
        "ephemeral-storage": files(layer + logs + empty_dir, inodes),
    }


def summary(node_fs: dict, *pods: dict, image_fs: dict | None = None) -> dict:
    return {"node": {"nodeName": "n", "fs": node_fs, "runtime": {"imageFs": image_fs or node_fs}}, "pods": list(pods)}


@contextmanager
def serving_summaries(answer: Callable[[], object], certificate: Path, key: Path) -> Iterator[str]:
    """Yields its address. Like a kubelet, it wants a token."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            is_right = self.path == "/stats/summary" and self.headers.get("Authorization", "").startswith("Bearer ")
            self.send_response(200 if is_right else 403)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer() if is_right else {}).encode())

        def log_message(self, *_: object) -> None:
            pass

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _stamp(when: float) -> str:
    return f"{datetime.fromtimestamp(when, UTC):%Y-%m-%dT%H:%M:%SZ}"
