"""The kubelet's Summary API: its answers, and a server for them on loopback."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from testbed.https import serving_json
from testbed.machine import GI


def disk(
    when: float, free: int = 60 * GI, inodes_free: int = 900_000, capacity: int = 100 * GI, inodes: int = 1_000_000
) -> dict:
    sizes = {"availableBytes": free, "capacityBytes": capacity, "inodes": inodes, "inodesFree": inodes_free}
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


def summary(node_fs: dict, *pods: dict, image_fs: dict | None = None, container_fs: dict | None = None) -> dict:
    runtime = {"imageFs": image_fs or node_fs} | ({"containerFs": container_fs} if container_fs else {})
    return {"node": {"nodeName": "n", "fs": node_fs, "runtime": runtime}, "pods": list(pods)}


def serving_summaries(answer: Callable[[], object], certificate: Path, key: Path) -> AbstractContextManager[str]:
    """Yields its address. Like a kubelet, it wants a token."""

    def respond(request: BaseHTTPRequestHandler) -> tuple[int, object]:
        has_token = request.headers.get("Authorization", "").startswith("Bearer ")
        return (200, answer()) if has_token and request.path == "/stats/summary" else (403, {})

    return serving_json(respond, certificate, key)


def _stamp(when: float) -> str:
    return f"{datetime.fromtimestamp(when, UTC):%Y-%m-%dT%H:%M:%SZ}"
