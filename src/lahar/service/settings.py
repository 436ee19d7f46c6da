"""How `lahar run` was asked to run. What to decide is in the configuration, which can change; this cannot."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from lahar.runtime.endpoint import Address


class Controller(StrEnum):
    PODGROUP = "podgroup"
    QUEUE = "queue"


@dataclass(frozen=True, kw_only=True)
class Settings:
    kubeconfig: Path | None
    master: str | None
    scheduler_names: frozenset[str]
    default_queue: str
    controllers: frozenset[Controller]
    metrics_address: Address | None
