"""A real Prometheus on loopback. It scrapes nothing: a test writes its past, and so waits for no average."""

import socket
import struct
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import urllib3
import yaml

from testbed.binaries import Suite, find_binaries
from testbed.control_plane import LOOPBACK
from testbed.waiting import eventually

PROMETHEUS = Suite("prometheus-2.34.0", ("prometheus==2.34.0",), ("prometheus",))

STALE = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]
"""The NaN with which Prometheus ends a series that a scrape no longer finds."""

USER, PASSWORD = "lahar", "p@ss/w0rd"
_PASSWORD_HASH = "$2b$04$DSYJk/NzLoqFO7Oje8AeP.xrpTEayqbeBqqsqi4JGBYq658WNUmbK"


class Series(NamedTuple):
    """One series and its samples."""

    labels: Mapping[str, str]
    samples: Mapping[int, float]
    """By Unix time, in order."""


@contextmanager
def prometheus(
    folder: Path, prefix: str = "", tls: tuple[Path, Path] | None = None, rules: dict | None = None
) -> Iterator["Prometheus"]:
    """Serves under the path `prefix`. With `tls`, a certificate and its key, it also asks for `USER` and `PASSWORD`."""
    server = Prometheus(folder, prefix, tls, rules or {})
    try:
        server.start()
        yield server
    finally:
        server.stop()


class Prometheus:
    """A running server, into which a test writes samples."""

    def __init__(self, folder: Path, prefix: str, tls: tuple[Path, Path] | None, rules: dict) -> None:
        with socket.create_server((LOOPBACK, 0)) as free:
            address = f"{LOOPBACK}:{free.getsockname()[1]}"
        self.url = f"{'https' if tls else 'http'}://{address}{prefix}"
        self._folder = folder
        self._http = urllib3.PoolManager(
            headers=urllib3.make_headers(basic_auth=f"{USER}:{PASSWORD}"),
            ca_certs=tls and str(tls[0]),
            timeout=60,
            retries=False,
        )
        self._command = [
            find_binaries(PROMETHEUS) / "prometheus",
            f"--web.listen-address={address}",
            f"--web.route-prefix={prefix or '/'}",
            "--web.config.file=web.yml",
            "--web.enable-remote-write-receiver",
        ]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "prometheus.yml").write_text("rule_files: [rules.yml]")
        (folder / "rules.yml").write_text(yaml.safe_dump(rules))
        (folder / "web.yml").write_text(yaml.safe_dump(_guarded(*tls) if tls else {}))

    def start(self) -> None:
        with (self._folder / "prometheus.log").open("ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)
        eventually(self._is_ready, f"Prometheus (its log is in {self._folder})")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def write(self, series: Iterable[Series]) -> None:
        """Writes the series. No sample may be an hour older than the newest."""
        answer = self._http.request("POST", f"{self.url}/api/v1/write", body=_snappy(_write_request(series)))
        if answer.status >= 300:
            raise RuntimeError(f"Prometheus refused the series: {answer.data.decode()}")

    def query(self, expression: str, at: int) -> list[dict]:
        return self._get("query", query=expression, time=at)["result"]

    def rules(self) -> list[dict]:
        return [rule for group in self._get("rules")["groups"] for rule in group["rules"]]

    def _get(self, path: str, **fields: object) -> dict:
        answer = self._http.request("GET", f"{self.url}/api/v1/{path}", fields=fields).json()
        if answer["status"] != "success":
            raise RuntimeError(f"Prometheus refused {fields}: {answer['error']}")
        return answer["data"]

    def _is_ready(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(f"Prometheus has exited: see the log in {self._folder}")
        try:
            return self._http.request("GET", f"{self.url}/-/ready").status == 200
        except urllib3.exceptions.HTTPError:
            return False


def _guarded(certificate: Path, key: Path) -> dict:
    return {
        "tls_server_config": {"cert_file": str(certificate), "key_file": str(key)},
        "basic_auth_users": {USER: _PASSWORD_HASH},
    }


def _write_request(series: Iterable[Series]) -> bytes:
    """Encodes remote write's protobuf message, which is too small to be worth a compiler."""
    return b"".join(_field(1, _time_series(each)) for each in series)


def _time_series(series: Series) -> bytes:
    labels = (_field(1, name.encode()) + _field(2, value.encode()) for name, value in sorted(series.labels.items()))
    samples = (
        b"\x09" + struct.pack("<d", value) + b"\x10" + _varint(at * 1000) for at, value in series.samples.items()
    )
    return b"".join([*(_field(1, label) for label in labels), *(_field(2, sample) for sample in samples)])


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _snappy(data: bytes) -> bytes:
    """Encodes a block of one literal, which is valid although nothing is compressed."""
    return _varint(len(data)) + b"\xfc" + struct.pack("<I", len(data) - 1) + data
