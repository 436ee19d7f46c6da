"""Keeps the objects of dynamic resource allocation, and reads them into what the rest of the package works with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

from lahar.cluster.devices.allocations import Allocation, DeviceId, Origin, Result
from lahar.cluster.devices.offers import Offer, SlicePool, read_pool
from lahar.lru import LRU
from lahar.objects import Object, Unreadable
from lahar.objects.device_selectors import Selector, SelectorError
from lahar.objects.devices import (
    EXTENDED_CLAIM_ANNOTATION,
    IMPLICIT_RESOURCE_PREFIX,
    DeviceClaim,
    DeviceClass,
    DeviceConstraint,
    DeviceRequest,
    DeviceSelector,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
    SliceSpec,
    TaintSelector,
)

_SELECTORS_KEPT = 1024

PoolKey = tuple[str, str]


@dataclass(frozen=True, eq=False)
class Spec:
    """What a claim asks for. Every pod has a claim of its own, so specs are interned, and compare by identity."""

    requests: tuple[DeviceRequest, ...]
    constraints: tuple[DeviceConstraint, ...]


class DeviceCatalog:
    """The classes, slices, taint rules, templates and claims, by key."""

    def __init__(self) -> None:
        self.classes: dict[str, DeviceClass] = {}
        self.slices: dict[str, ResourceSlice] = {}
        self.rules: dict[str, DeviceTaintRule] = {}
        self.templates: dict[str, ResourceClaimTemplate] = {}
        self.claims: dict[str, ResourceClaim] = {}
        self.problems: dict[tuple[type[Object], str], str] = {}
        """This says why each object that is missing from the others could not be read."""
        self.unseen = ""
        """This says why the classes, the slices or the claims cannot be read. Meanwhile no device is given out."""
        self._slices_by_pool: dict[PoolKey, dict[str, SliceSpec]] = {}
        self._pools: dict[PoolKey, SlicePool] = {}
        self._specs: WeakValueDictionary[str, Spec] = WeakValueDictionary()
        self._latest = Spec((), ())
        self._selectors: LRU[str, Selector | SelectorError] = LRU(_SELECTORS_KEPT)

    def apply(self, kind: type[Object], key: str, item: Object | Unreadable | None) -> bool:
        """Takes in an object or its removal. Returns False if all that is read of it is as it was."""
        kept = self._of_kind(kind)
        old = kept.pop(key, None)
        had_problem = self.problems.pop((kind, key), None)
        if isinstance(item, Unreadable):
            self.problems[kind, key] = item.problem
        elif item:
            kept[key] = item
        if not had_problem and old and key in kept and _essence(old) == _essence(kept[key]):
            return False
        if kind is ResourceSlice:
            self._refile_slice(key, old.spec if isinstance(old, ResourceSlice) else None)
        elif kind is DeviceTaintRule or (kind is DeviceClass and self.rules):
            self._pools.clear()
        return True

    def pools(self) -> list[SlicePool]:
        """Returns the pools in the order in which they are tried. Those whose devices take time to bind come last."""
        pools = [] if self.unseen else [pool for key in sorted(self._slices_by_pool) if (pool := self.pool(*key))]
        return sorted(pools, key=lambda pool: any(offer.spec.binding_conditions for offer in pool.offers))

    def pool(self, driver: str, name: str) -> SlicePool | None:
        key = (driver, name)
        if key not in self._pools and key in self._slices_by_pool:
            pool = self._pools[key] = read_pool(spec for _, spec in sorted(self._slices_by_pool[key].items()))
            if self.rules:
                pool.offers = list(map(self._with_taints_of_rules, pool.offers))
        return self._pools.get(key)

    def extended_resources(self) -> dict[str, str]:
        """Returns the class that serves each extended resource which one names. Of several, the newest does."""
        by_age = sorted(sorted(self.classes.items(), reverse=True), key=lambda each: each[1].metadata.created)
        return {resource: name for name, each in by_age if (resource := each.spec.extended_resource_name)}

    def class_named_by(self, resource: str) -> str | None:
        """Returns the class whose implicit extended resource this is."""
        name = resource.removeprefix(IMPLICIT_RESOURCE_PREFIX)
        return name if name != resource and name in self.classes else None

    def spec_of(self, claim: DeviceClaim) -> Spec:
        # Claims come in runs from one template, and to compare two is much cheaper than to make a key.
        if (claim.requests, claim.constraints) != (self._latest.requests, self._latest.constraints):
            key = repr((claim.requests, claim.constraints))
            self._latest = self._specs.get(key) or self._specs.setdefault(key, Spec(claim.requests, claim.constraints))
        return self._latest

    def selector(self, expression: str) -> Selector | SelectorError:
        """Returns the compiled expression, or why it cannot be compiled."""

        def compiled() -> Selector | SelectorError:
            try:
                return Selector(expression)
            except SelectorError as error:
                return error

        return self._selectors.remember(expression, compiled)

    def _of_kind(self, kind: type[Object]) -> dict[str, Any]:
        by_kind: Mapping[type[Object], dict[str, Any]] = {
            DeviceClass: self.classes,
            ResourceSlice: self.slices,
            DeviceTaintRule: self.rules,
            ResourceClaimTemplate: self.templates,
            ResourceClaim: self.claims,
        }
        return by_kind[kind]

    def _refile_slice(self, name: str, old: SliceSpec | None) -> None:
        if old:
            key = (old.driver, old.pool.name)
            self._pools.pop(key, None)
            del self._slices_by_pool[key][name]
            if not self._slices_by_pool[key]:
                del self._slices_by_pool[key]
        if new := self.slices.get(name):
            key = (new.spec.driver, new.spec.pool.name)
            self._pools.pop(key, None)
            self._slices_by_pool.setdefault(key, {})[name] = new.spec

    def _with_taints_of_rules(self, offer: Offer) -> Offer:
        rules = [rule.spec for _, rule in sorted(self.rules.items())]
        taints = [rule.taint for rule in rules if rule.device_selector and self._taints(rule.device_selector, offer)]
        return replace(offer, taints=(*offer.taints, *taints)) if taints else offer

    def _taints(self, chosen: TaintSelector, offer: Offer) -> bool:
        named = (chosen.driver, chosen.pool, chosen.device)
        if any(name not in ("", actual) for name, actual in zip(named, offer.id, strict=True)):
            return False
        device_class = self.classes.get(chosen.device_class_name)
        if chosen.device_class_name and device_class is None:
            return False
        return all(self._verdicts((*(device_class.spec.selectors if device_class else ()), *chosen.selectors), offer))

    def _verdicts(self, selectors: tuple[DeviceSelector, ...], offer: Offer) -> Iterator[bool]:
        return (verdict_of(self.selector(each.cel.expression), offer) is True for each in selectors)


def verdict_of(selector: Selector | SelectorError, offer: Offer) -> bool | str:
    """Returns whether the selector matches the device, or else why it has no answer."""
    if isinstance(selector, SelectorError):
        return str(selector)
    try:
        return selector.matches(offer.id.driver, offer.spec)
    except SelectorError as error:
        return str(error)


def extended_claim_key(pod_key: str, uid: str) -> str:
    return f"{pod_key}/extended-{uid}"


def stored_allocation(claim: ResourceClaim) -> Allocation | None:
    """Returns the allocation in the claim's status. A claim for extended resources goes by the pod that owns it."""
    if claim.status.allocation is None:
        return None
    results = [
        Result(
            each.request,
            DeviceId(each.driver, each.pool, each.device),
            tuple(sorted((name, int(amount)) for name, amount in each.consumed_capacity.items()))
            if each.share_id
            else None,
            each.admin_access,
        )
        for each in claim.status.allocation.devices.results
    ]
    meta, owner = claim.metadata, claim.metadata.controller
    if meta.annotations.get(EXTENDED_CLAIM_ANNOTATION) == "true" and owner and owner.kind == "Pod":
        key = extended_claim_key(f"{meta.namespace}/{owner.name}", owner.uid)
        return Allocation(key, Origin.EXTENDED_RESOURCE, tuple(results))
    return Allocation(meta.key, Origin.CLAIM, tuple(results))


def _essence(item: Object) -> object:
    """Returns all that is read of an object. A driver's reports on its devices, for one, change nothing here."""
    meta = item.metadata
    identity = (meta.uid, meta.deletion_timestamp, meta.owner_references, getattr(item, "spec", None))
    if isinstance(item, ResourceClaim):
        return (
            identity,
            meta.annotations.get(EXTENDED_CLAIM_ANNOTATION),
            item.status.allocation,
            item.status.reserved_for,
        )
    return identity
