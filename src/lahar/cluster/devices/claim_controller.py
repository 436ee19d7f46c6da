"""Imitates Kubernetes' controller of resource claims, which frees a claim's devices when its last consumer ends.

A live cluster has the real one. This serves the drains, estimates and simulations that remove pods themselves.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from msgspec.structs import replace

from lahar.cluster.events import ObjectDeleted
from lahar.objects.devices import ResourceClaim, ResourceClaimStatus


class ClaimController:
    """Knows which pods each claim is reserved for or was made for. Whoever removes pods from a cluster tells it."""

    def __init__(self, objects: Iterable[object]) -> None:
        self.claims = {each.metadata.key: each for each in objects if isinstance(each, ResourceClaim)}
        self._by_pod: defaultdict[str, list[str]] = defaultdict(list)
        for key, claim in self.claims.items():
            for pod in {*_consumers(claim), _owner(claim)} - {""}:
                self._by_pod[f"{claim.metadata.namespace}/{pod}"].append(key)

    def release(self, pods: Iterable[str]) -> list[ResourceClaim | ObjectDeleted]:
        """Takes the keys of pods that have gone, and returns what a watch would then say of their claims."""
        return [event for pod in pods if pod in self._by_pod for event in self._release(pod)] if self._by_pod else []

    def release_all_but(self, pods: Container[str]) -> None:
        self.release([pod for pod in self._by_pod if pod not in pods])

    def _release(self, pod: str) -> Iterator[ResourceClaim | ObjectDeleted]:
        name = pod.partition("/")[2]
        for key in self._by_pod.pop(pod):
            if (claim := self.claims.pop(key, None)) is None:
                continue
            others = tuple(each for each in claim.status.reserved_for if (each.resource, each.name) != ("pods", name))
            if _owner(claim) == name and not others:
                yield ObjectDeleted(ResourceClaim, key)
            else:
                status = replace(claim.status, reserved_for=others) if others else ResourceClaimStatus()
                self.claims[key] = replace(claim, status=status)
                yield self.claims[key]


def _consumers(claim: ResourceClaim) -> list[str]:
    return [each.name for each in claim.status.reserved_for if each.resource == "pods"]


def _owner(claim: ResourceClaim) -> str:
    """Returns the name of the pod for which the claim was made, or nothing if somebody wrote it."""
    owner = claim.metadata.controller
    return owner.name if owner and owner.kind == "Pod" else ""
