"""Words a claim's `status.allocation` as kube-scheduler does, since drivers read their devices and settings from it."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

import msgspec

from lahar.cluster.devices.allocations import Result
from lahar.cluster.devices.catalog import DeviceCatalog
from lahar.cluster.devices.offers import Offer
from lahar.objects.devices import DeviceClaim, ExactRequest
from lahar.objects.quantity import CPU, MEMORY, format_quantity
from lahar.objects.selectors import NodeSelector, NodeSelectorTerm, Requirement
from lahar.service.binding.devices.published import NotAllocatableError, class_named, find_offer


def allocation_for(claim: DeviceClaim, results: Sequence[Result], node: str, catalog: DeviceCatalog) -> dict[str, Any]:
    """Returns the allocation, or raises a `NotAllocatableError` if something has changed since the decision."""
    requests = dict(_requests_of(claim))
    entries, offers = [], []
    for result in results:
        if (request := requests.get(result.request)) is None:
            raise NotAllocatableError("was replaced")
        if (offer := find_offer(catalog, result.device)) is None:
            raise NotAllocatableError(f"was to have the device {result.device}, which has gone")
        entries.append(_entry(result, request, offer))
        offers.append(offer)
    chosen = {result.request: requests[result.request] for result in results}
    return {
        "devices": {"results": entries, "config": [*_class_config(chosen, catalog), *_claim_config(claim, chosen)]},
        "nodeSelector": _node_selector(offers, node),
        "allocationTimestamp": datetime.now(UTC).replace(microsecond=0),
    }


def _requests_of(claim: DeviceClaim) -> Iterator[tuple[str, ExactRequest]]:
    """Yields each request and each alternative, under the name that a result gives it."""
    for request in claim.requests:
        if request.exactly:
            yield request.name, request.exactly
        for alternative in request.first_available:
            yield f"{request.name}/{alternative.name}", alternative


def _entry(result: Result, request: ExactRequest, offer: Offer) -> dict[str, Any]:
    for taint in offer.taints:
        if taint.bars and not any(each.tolerates(taint) for each in request.tolerations):
            raise NotAllocatableError(f"was to have the device {result.device}, which has got the taint {taint.key}")
    driver, pool, name = result.device
    optional = {
        "adminAccess": result.is_admin,
        "tolerations": [msgspec.to_builtins(each) | {"operator": each.operator} for each in request.tolerations],
        "bindingConditions": offer.spec.binding_conditions,
        "bindingFailureConditions": offer.spec.binding_failure_conditions,
        "shareID": result.consumed is not None and str(uuid4()),
        "consumedCapacity": {capacity: _quantity(amount) for capacity, amount in result.consumed or ()},
    }
    required = {"request": result.request, "driver": driver, "pool": pool, "device": name}
    return required | {key: value for key, value in optional.items() if value}


def _quantity(thousandths: int) -> str:
    """Words an amount of a capacity, with a suffix such as `Gi` if that is exact and shorter."""
    whole, fraction = divmod(thousandths, 1000)
    return format_quantity(CPU, thousandths) if fraction else format_quantity(MEMORY, whole)


def _class_config(chosen: dict[str, ExactRequest], catalog: DeviceCatalog) -> Iterator[dict[str, Any]]:
    by_class: dict[str, list[str]] = {}
    for name, request in chosen.items():
        by_class.setdefault(request.device_class_name, []).append(name)
    for class_name, requests in by_class.items():
        for config in class_named(catalog, class_name).spec.config:
            yield config | {"source": "FromClass", "requests": requests}


def _claim_config(claim: DeviceClaim, chosen: dict[str, ExactRequest]) -> Iterator[dict[str, Any]]:
    """Yields the claim's own config, without what is meant only for alternatives that were not chosen."""
    names = {*chosen, *(request.name for request in claim.requests)}
    for config in claim.config:
        if not config.get("requests") or names.intersection(config["requests"]):
            yield config | {"source": "FromClaim"}


def _node_selector(offers: Sequence[Offer], node: str) -> NodeSelector | None:
    """Returns the selector for the nodes that reach all the devices, or None if every node does."""
    if any(each.node or each.spec.binds_to_node for each in offers):
        return NodeSelector((NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", (node,)),)),))
    terms = [term for each in offers if each.node_selector for term in each.node_selector.node_selector_terms]
    expressions = dict.fromkeys(each for term in terms for each in term.match_expressions)
    fields = dict.fromkeys(each for term in terms for each in term.match_fields)
    return NodeSelector((NodeSelectorTerm(tuple(expressions), tuple(fields)),)) if terms else None
