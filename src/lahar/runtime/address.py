"""Where an endpoint listens."""

from typing import NamedTuple, Self

_HIGHEST_PORT = 65535


class ListenError(Exception):
    """An endpoint cannot be served: its address makes no sense or cannot be had, or its token cannot be read."""


class Address(NamedTuple):
    host: str | None
    """None for every interface."""
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, colon, port = text.rpartition(":")
        if not (colon and port.isdecimal() and int(port) <= _HIGHEST_PORT):
            raise ListenError(f"{text!r} is no address to listen on: write host:port, or :port for every interface")
        return cls(host.strip("[]") or None, int(port))
