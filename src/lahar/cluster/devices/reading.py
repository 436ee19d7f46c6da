"""Works out what each pod asks for in devices, from its own object and from the claims and templates that it names."""

from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lahar import limits
from lahar.cluster.devices.catalog import DeviceCatalog, Spec, extended_claim_key
from lahar.cluster.devices.demands import (
    Asked,
    Cards,
    Demand,
    DemandPart,
    Extended,
    UnusableError,
    charge_of,
    ties_of,
    wants_of,
)
from lahar.cluster.devices.extended import ExtendedResources
from lahar.cluster.devices.inventory import Inventory
from lahar.cluster.devices.requests import CardSharing, ClaimEntry
from lahar.cluster.pod import Pod
from lahar.cluster.reason import ClaimNotReady, Reason, Unsupported
from lahar.lru import LRU
from lahar.objects import vgpu
from lahar.objects.devices import ResourceClaim, ResourceClaimTemplate
from lahar.objects.resources import NOTHING, Resources

_CHARGES_KEPT = 16_384
_NODES_FOR_AN_EVALUATION = 8
_EVALUATIONS_FOR_COMPILING = 100


class DeviceClaimNotReady(ClaimNotReady, frozen=True):
    """One of the pod's resource claims cannot be allocated on any node as it is."""

    def __str__(self) -> str:
        return f"its resource claim {self.claim} {self.problem}" if self.claim else f"a resource claim {self.problem}"


class CardsNotShared(Unsupported, frozen=True):
    """The pod wants a share of a card, in a way that is not switched on or not supported."""

    def __str__(self) -> str:
        return f"needs {self.need}"


_NOT_SWITCHED_ON = CardsNotShared("a share of a card, which takes the plugin deviceshare with deviceshare.VGPUEnable")


class PodDemand(NamedTuple):
    """What one pod asks for."""

    claims: tuple[str, ...] = ()
    """These are the keys of its claims, one for each part of the demand."""
    demand: Demand | None = None
    obstacle: Reason | None = None


NOT_READ_YET = PodDemand(obstacle=DeviceClaimNotReady("", "waits for its turn to have its selectors evaluated"))


class DemandReader:
    """Reads pods against one inventory."""

    def __init__(
        self,
        catalog: DeviceCatalog,
        inventory: Inventory,
        extended: ExtendedResources,
        sharing: CardSharing | None,
        is_shared: Callable[[str], bool],
        first_user: Callable[[str], Pod | None],
    ) -> None:
        self._catalog, self._inventory, self._extended, self._sharing = catalog, inventory, extended, sharing
        self._defers_after = inf
        self._demands: LRU[tuple[tuple[DemandPart, ...], Resources], Demand] = LRU(_CHARGES_KEPT)
        self._is_shared, self._first_user = is_shared, first_user
        self._charges: LRU[Asked, tuple[Resources, bool] | str] = LRU(_CHARGES_KEPT)

    def allow_evaluations(self, evaluations: float) -> None:
        """After so many more evaluations of selectors, a pod with a claim of a new kind is left `NOT_READ_YET`."""
        self._defers_after = self._inventory.evaluations + evaluations

    def read(self, pod: Pod, *, awaits_claims: bool) -> PodDemand:
        """Unless it `awaits_claims`, a claim that has yet to be made is planned from its template."""
        asked: dict[str, Asked] = {}
        obstacle: Reason | None = None
        entries = pod.devices.claims if pod.devices else ()
        for entry in entries:
            try:
                key, spec = self._claim(pod, entry, awaits_claims=awaits_claims and bool(pod.uid))
                if pod.node is None and spec not in self._charges and self._inventory.evaluations > self._defers_after:
                    return NOT_READ_YET
                asked[key] = spec
                self._check(key, spec)
            except UnusableError as error:
                obstacle = obstacle or DeviceClaimNotReady(entry.name if entry.template else entry.claim, str(error))
        request, classes = pod.shape.request, self._extended.classes
        if classes and (served := tuple([(name, classes[name], request[name]) for name in request if name in classes])):
            asked[extended_claim_key(pod.key, pod.uid)] = Extended(served)
        if pod.devices and pod.devices.cards:
            obstacle = obstacle or self._against_cards(pod)
            if self._sharing:
                asked[f"{pod.key}/vgpu"] = self._cards(pod, self._sharing)
        parts = tuple([DemandPart(each, key if self._is_shared(key) else "") for key, each in asked.items()])
        if (demand := self._demands.get((parts, request))) is None and parts:
            demand = self._demands.put((parts, request), self._demand(parts, request))
        # While a shared claim waits, one of its pods stands for its charge. Its queue could otherwise not ask for it.
        for part in parts:
            if part.shared and demand and not obstacle and self._first_user(part.shared) is pod:
                charge = self._charge(part.asked)
                demand = replace(demand, least=demand.least + (NOTHING if isinstance(charge, str) else charge[0]))
        return PodDemand(tuple(asked), demand, obstacle)

    def _claim(self, pod: Pod, entry: ClaimEntry, *, awaits_claims: bool) -> tuple[str, Spec]:
        catalog, key = self._catalog, f"{pod.namespace}/{entry.claim}"
        if catalog.unseen:
            raise UnusableError(f"cannot be allocated: {catalog.unseen}")
        if claim := catalog.claims.get(key):
            owner = claim.metadata.controller
            if pod.node is None and claim.metadata.deletion_timestamp:
                raise UnusableError("is being deleted")
            if entry.template and not (owner and (owner.name, owner.uid) == (pod.name, pod.uid)):
                raise UnusableError(f"was not made for this pod ({entry.claim})")
            return key, catalog.spec_of(claim.spec.devices)
        if problem := catalog.problems.get((ResourceClaim, key)):
            raise UnusableError(f"cannot be read: {problem}")
        if not entry.template:
            raise UnusableError("does not exist")
        template_key = f"{pod.namespace}/{entry.template}"
        if (template := catalog.templates.get(template_key)) is None and not entry.claim:
            problem = catalog.problems.get((ResourceClaimTemplate, template_key))
            cause = f"cannot be read: {problem}" if problem else "does not exist"
            raise UnusableError(f"is to be made from the template {entry.template}, which {cause}")
        if awaits_claims or template is None:
            raise UnusableError(f"has yet to be made from the template {entry.template}")
        return f"{pod.key}/{entry.name}", catalog.spec_of(template.spec.spec.devices)

    def _check(self, key: str, spec: Spec) -> None:
        """Raises `UnusableError` for a bad claim. One that has its devices already no longer depends on any class."""
        claim = self._catalog.claims.get(key)
        if not (claim and claim.status.allocation) and isinstance(
            problem := self._charges.get(spec) or self._charge(spec), str
        ):
            raise UnusableError(problem)

    def _against_cards(self, pod: Pod) -> Reason | None:
        if (mode := pod.annotations.get(vgpu.MODE_ANNOTATION, vgpu.HAMI_CORE)) != vgpu.HAMI_CORE:
            return CardsNotShared(f"the vGPU mode {mode}, and Lahar supports only {vgpu.HAMI_CORE}")
        return None if self._sharing else _NOT_SWITCHED_ON

    def _cards(self, pod: Pod, sharing: CardSharing) -> Cards:
        assert pod.devices
        types = map(pod.annotations.get, (vgpu.USE_TYPES_ANNOTATION, vgpu.AVOID_TYPES_ANNOTATION))
        return Cards(pod.devices.cards, next(types), next(types), tuple(_marks_of(pod, sharing)))

    def _demand(self, parts: tuple[DemandPart, ...], request: Resources) -> Demand:
        least, is_fixed = NOTHING, not self._inventory.models
        for part in parts:
            charge = self._charge(part.asked)
            # What a shared claim or an extended resource costs a pod depends on who pays already, or on the node.
            is_mixed = isinstance(part.asked, Extended) and not all(
                self._extended.is_only_from_devices(name) for name, _, _ in part.asked.resources
            )
            if part.shared or is_mixed or isinstance(charge, str):
                is_fixed = False
                continue
            amounts = charge[0] if isinstance(part.asked, Spec) else charge[0].beyond(request)
            least, is_fixed = least + amounts if least else amounts, is_fixed and charge[1]
        return Demand(parts, least, is_fixed)

    def _charge(self, asked: Asked) -> tuple[Resources, bool] | str:
        """Returns the least charge and whether it is also the most, or else why the claim cannot be allocated."""

        def work_out() -> tuple[Resources, bool] | str:
            inventory = self._inventory
            if isinstance(asked, Cards):
                return asked.charge(inventory.card_sizes)
            inventory.evaluations += len(inventory.nodes) // _NODES_FOR_AN_EVALUATION
            try:
                if isinstance(asked, Spec):
                    _check_cost(asked, inventory)
                wants = wants_of(0, asked, inventory, lambda _: np.ones(len(inventory.nodes), np.bool_))
                list(ties_of(0, asked))
            except UnusableError as error:
                return str(error)
            charges = [charge_of(want, inventory) for want in wants]
            return sum((charge for charge, _ in charges), NOTHING), all(is_fixed for _, is_fixed in charges)

        return self._charges.remember(asked, work_out)


def _check_cost(spec: Spec, inventory: Inventory) -> None:
    """Refuses a claim with many selectors that each read something, such as a UUID, in which all devices differ."""
    options = [each for request in spec.requests for each in (request.exactly, *request.first_available) if each]
    most, evaluations = max(limits.CLAIM_EVALUATIONS, 2 * len(inventory.places)), 0
    for expression in sorted({selector.cel.expression for each in options for selector in each.selectors}):
        evaluations += inventory.evaluations_for(expression) + _EVALUATIONS_FOR_COMPILING
        if evaluations > most:
            raise UnusableError(f"has selectors that would take more than the limit of {most:,} evaluations")


def _marks_of(pod: Pod, sharing: CardSharing) -> Iterator[str]:
    for position, rule in enumerate(sharing.exclusive_rules):
        if rule and rule.items() <= pod.labels.items():
            yield f"rule {position}"
    if pod.job and pod.annotations.get(vgpu.GROUP_POLICY_ANNOTATION) == "spread":
        yield f"group {pod.job.key}"
