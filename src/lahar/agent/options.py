"""What the command line says about the agent's surroundings."""

from dataclasses import dataclass
from pathlib import Path

from lahar.agent.sensors.sampler import Roots
from lahar.objects import Metadata
from lahar.runtime.address import Address


@dataclass(frozen=True, kw_only=True)
class Options:
    node: str
    kubeconfig: Path | None
    is_dry_run: bool
    roots: Roots
    kubelet_url: str | None
    is_kubelet_insecure: bool
    budget_lease: Metadata
    metrics: Address | None
    health: Address | None
