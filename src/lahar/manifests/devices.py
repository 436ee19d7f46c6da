"""Completes hand-written resource claims, and warns of devices that a plan cannot use or whose use it cannot see."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from lahar.manifests.names import some_of, title
from lahar.manifests.store import Store
from lahar.objects import Node, Pod, vgpu
from lahar.objects.devices import Consumer, DeviceClass, ResourceClaim, ResourceSlice


def reserve_claims(store: Store) -> None:
    """Reserves each allocated claim for the bound pods that name it, as Kubernetes' controller of claims does.

    A claim that is reserved for nobody is never freed, so no eviction could make room on its devices.
    """
    if not store.all(ResourceClaim):
        return
    for pod in _running(store):
        for key in _claims_of(pod):
            claim, meta = store.get(ResourceClaim, key), pod.metadata
            if not (isinstance(claim, ResourceClaim) and claim.status.allocation):
                continue
            if all(each.name != meta.name for each in claim.status.reserved_for):
                consumers = (*claim.status.reserved_for, Consumer(meta.name, meta.uid))
                store.put(replace(claim, status=replace(claim.status, reserved_for=consumers)))


def device_warnings(store: Store) -> Iterator[str]:
    nodes = store.readable(Node)
    yield from _unreadable_cards(nodes)
    if slices := store.readable(ResourceSlice):
        yield from _unusable_slices(slices, store)
        yield from _unallocated_claims(store)


def _unusable_slices(slices: Sequence[ResourceSlice], store: Store) -> Iterator[str]:
    causes, pools = defaultdict(list), defaultdict(list)
    for each in slices:
        pools[each.spec.driver, each.spec.pool.name].append(each)
        if not store.all(DeviceClass):
            causes["the input has no DeviceClass"].append(title(each))
        elif each.spec.node_name and store.get(Node, each.spec.node_name) is None:
            causes["its node is not in the input"].append(title(each))
    for pool in pools.values():
        generation = max(each.spec.pool.generation for each in pool)
        current = [each for each in pool if each.spec.pool.generation == generation]
        for each in pool:
            if each.spec.pool.generation < generation:
                causes["its pool has slices of a higher generation"].append(title(each))
            elif (stated := each.spec.pool.resource_slice_count) != len(current):
                cause = f"its pool's resourceSliceCount is {stated:,}, and the input has {len(current):,} of that pool"
                causes[cause].append(title(each))
    for cause, titles in sorted(causes.items()):
        yield f"{some_of(titles)}: gives no devices, as {cause}"


def _unallocated_claims(store: Store) -> Iterator[str]:
    """Warns of running pods from a dump whose claims have no allocation. Only that says which devices they use."""
    dumped = (pod for pod in _running(store) if pod.metadata.resource_version)
    unknown = (pod for pod in dumped if not all(_is_allocated(key, store) for key in _claims_of(pod)))
    if titles := list(map(title, unknown)):
        yield (
            f"{some_of(titles)}: has a node, but the input has no ResourceClaim of it with a status.allocation,"
            " so it is taken to have any devices that suit it"
        )


def _running(store: Store) -> Iterator[Pod]:
    """Yields the pods with claims that have a node and have not ended."""
    pods = (pod for pod in store.readable(Pod) if pod.spec.resource_claims)
    return (pod for pod in pods if pod.spec.node_name and not pod.status.has_finished)


def _claims_of(pod: Pod) -> Iterator[str]:
    """Yields the key of each claim that the pod needs. One that has yet to be made has a key without a name."""
    generated = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    for entry in pod.spec.resource_claims:
        # A status without a claim's name says that the pod needs none for this entry.
        if generated.get(entry.name) != "":
            yield f"{pod.metadata.namespace}/{entry.resource_claim_name or generated.get(entry.name, '')}"


def _is_allocated(key: str, store: Store) -> bool:
    claim = store.get(ResourceClaim, key)
    return isinstance(claim, ResourceClaim) and claim.status.allocation is not None


def _unreadable_cards(nodes: Sequence[Node]) -> Iterator[str]:
    def has_unreadable_card(node: Node) -> bool:
        listed = node.metadata.annotations.get(vgpu.CARDS_ANNOTATION, "")
        return len(vgpu.read_cards(listed)) < sum(bool(entry.strip()) for entry in listed.split(":"))

    if titles := [title(node) for node in nodes if has_unreadable_card(node)]:
        yield (
            f"{some_of(titles)}: a card in {vgpu.CARDS_ANNOTATION} is left out; each needs an id of its own,"
            " as in GPU-0,10,16384,NVIDIA-Tesla T4,true,hami-core:"
        )
