"""Asks for a claim's volume as kube-scheduler does it.

A volume that exists gets the claim in its `claimRef`, and otherwise the claim gets the node in an annotation.
Kubernetes' controller or the provisioner does the rest, and the watch shows what has come of it.

After a timeout the claim keeps its node until the provisioner removes it. The provisioner may still be making the
volume, and a second one for another node would orphan the first.
"""

from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from lahar import kube
from lahar.cluster.allocator import ClaimBinding
from lahar.cluster.volumes.catalog import VolumeCatalog
from lahar.objects import Object
from lahar.objects.storage import BOUND_BY_CONTROLLER, SELECTED_NODE, PersistentVolume, PersistentVolumeClaim


class VolumeRequest:
    """The request for one claim's volume, and what the watch shows of its outcome."""

    def __init__(
        self, binding: ClaimBinding, catalog: VolumeCatalog, client: kube.Client, written: Callable[[str], None]
    ) -> None:
        self.binding = binding
        self._catalog = catalog
        self._client = client
        self._written = written
        self._refusal: str | None = None
        self._was_shown = self._is_shown()
        self._written_over: str | None = None
        """This is the version that our write replaced. Any other that the watch brings from then on has had it."""

    @property
    def is_bound(self) -> bool:
        claim = self._claim
        return claim is not None and claim.is_bound and claim.spec.volume_name in self._catalog.volumes

    def failure(self) -> str | None:
        """Says why there is no use in waiting, in words that complete "claim data ...", or returns None."""
        claim, target = self._claim, self._target
        if claim is None or claim.metadata.deletion_timestamp:
            return "was deleted"
        if claim.is_bound or self._is_shown():
            self._was_shown = True
            return None
        if target is None:
            return f"was to have the volume {self.binding.target}, which was deleted"
        is_undone = self._was_shown or self._written_over not in (None, target.metadata.resource_version)
        if isinstance(target, PersistentVolume):
            is_lost = is_undone or not (target.is_free or target.is_kept_for(claim))
            return (
                f"was to have the volume {self.binding.target}, which is no longer free" if is_lost else self._refusal
            )
        if claim.selected_node:
            return f"was given the node {claim.selected_node} by someone else"
        return f"could not be provisioned for {self.binding.node}: see its Events" if is_undone else self._refusal

    async def write(self) -> None:
        claim, target = self._claim, self._target
        if claim is None or target is None or self.failure() or self._was_shown:
            return
        # With the version in the patch, nobody else's claim to the volume can be overwritten.
        version, changes = target.metadata.resource_version, self._changes(claim, target)
        changes["metadata"]["resourceVersion"] = version
        try:
            await kube.patch(self._client, target.api, target.metadata, changes)
            self._written_over = version
        except kube.ApiError as error:
            if error.transient or error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND, HTTPStatus.UNAUTHORIZED):
                raise
            self._refusal = f"could not be given a volume: {error}"
        self._written(self.binding.claim)

    @property
    def _claim(self) -> PersistentVolumeClaim | None:
        return self._catalog.claims.get(self.binding.claim)

    @property
    def _target(self) -> Object | None:
        """Returns the object that is written to: the chosen volume, or else the claim."""
        return self._catalog.volumes.get(self.binding.target) if self.binding.target else self._claim

    def _is_shown(self) -> bool:
        claim, target = self._claim, self._target
        if claim and isinstance(target, PersistentVolume):
            return target.is_kept_for(claim) and bool(target.spec.claim_ref and target.spec.claim_ref.uid)
        return claim is not None and target is claim and claim.selected_node == self.binding.node

    def _changes(self, claim: PersistentVolumeClaim, target: Object) -> dict[str, Any]:
        if not isinstance(target, PersistentVolume):
            return {"metadata": {"annotations": {SELECTED_NODE: self.binding.node}}}
        meta = claim.metadata
        reference = {"apiVersion": "v1", "kind": claim.api.kind, "namespace": meta.namespace, "name": meta.name}
        # The annotation lets the controller free the volume again. One that its owner kept for the claim stays so.
        marks = {} if target.is_kept_for(claim) else {"annotations": {BOUND_BY_CONTROLLER: "yes"}}
        return {"metadata": marks, "spec": {"claimRef": reference | {"uid": meta.uid}}}
