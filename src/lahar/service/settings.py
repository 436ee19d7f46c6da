"""Defines how `lahar run` was asked to run. Unlike the configuration, which says what to decide, this cannot change."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from ssl import SSLContext
from typing import NamedTuple

from lahar.kube.election import Terms
from lahar.objects import Object
from lahar.runtime.endpoint import Address


class ControllerName(StrEnum):
    """The values of `--controllers`."""

    PODGROUP = "podgroup"
    QUEUE = "queue"


class PageAddress(NamedTuple):
    """Says where the status page is served."""

    address: Address
    is_asked_for: bool
    """If the user did not name the address and it cannot be had, the scheduler runs without its page."""


@dataclass(frozen=True, kw_only=True)
class Endpoints:
    """Says what the process offers its operator. A field that is None is switched off."""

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
    """The command line of `lahar run`, parsed."""

    kubeconfig: Path | None
    master: str | None
    request_rate: float
    request_burst: int
    kinds: tuple[type[Object], ...]
    """These are the kinds that the object cache watches."""
    scheduler_names: frozenset[str]
    default_queue: str
    controllers: frozenset[ControllerName]
    election: Terms | None
    history_namespace: str
    """The history is stored here, unless the root queue says that it is in another."""
    is_dry_run: bool
    endpoints: Endpoints
