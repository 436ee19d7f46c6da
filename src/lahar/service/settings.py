"""How `lahar run` was asked to run. What to decide is in the configuration, which can change; this cannot."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from ssl import SSLContext
from typing import NamedTuple

from lahar.kube.election import Terms
from lahar.objects import Object
from lahar.runtime.endpoint import Address


class ControllerName(StrEnum):
    PODGROUP = "podgroup"
    QUEUE = "queue"


class PageAddress(NamedTuple):
    address: Address
    is_asked_for: bool
    """If not, the scheduler runs without its page where the address cannot be had."""


@dataclass(frozen=True, kw_only=True)
class Endpoints:
    """What the process offers its operator. None is off."""

    metrics: Address | None
    metrics_token_file: Path | None
    health: Address | None
    health_tls: SSLContext | None
    health_timeout: float
    page: PageAddress | None
    log_socket_folder: Path
    verbosity: int
    dump_folder: Path | None


@dataclass(frozen=True, kw_only=True)
class Settings:
    kubeconfig: Path | None
    master: str | None
    request_rate: float
    request_burst: int
    kinds: tuple[type[Object], ...]
    """Those to watch."""
    scheduler_names: frozenset[str]
    default_queue: str
    controllers: frozenset[ControllerName]
    election: Terms | None
    is_dry_run: bool
    endpoints: Endpoints
