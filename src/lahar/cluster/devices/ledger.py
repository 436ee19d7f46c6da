"""Follows the pods and the objects, and knows at every moment which pod has which devices.

Objects arrive in any order and many at a time. So news is only noted as it comes, and `settle` works out what follows
from it before the next cycle. Moves that the scheduler makes take effect at once.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, groupby
from math import inf
from operator import attrgetter
from typing import NamedTuple

from lahar.cluster.devices.allocations import Allocation, Allocations, DeviceId, Origin, Result
from lahar.cluster.devices.cards import CardTable
from lahar.cluster.devices.catalog import DeviceCatalog, extended_claim_key
from lahar.cluster.devices.demands import Asked, Cards, Demand, DemandPart, UnusableError
from lahar.cluster.devices.extended import ExtendedResources
from lahar.cluster.devices.fits import Fit
from lahar.cluster.devices.holdings import Holdings
from lahar.cluster.devices.inventory import Inventory
from lahar.cluster.devices.offers import CARD_CORES, CARD_MEMORY
from lahar.cluster.devices.reading import NOT_READ_YET, CardsNotShared, DemandReader, DeviceClaimNotReady, PodDemand
from lahar.cluster.devices.requests import CardSharing
from lahar.cluster.devices.usage import DeviceUsage, Use
from lahar.cluster.node import Horizon, Node, NodeFacts
from lahar.cluster.node_table import NodeTable
from lahar.cluster.nodes import Nodes
from lahar.cluster.pod import OCCUPANCY, Occupancy, Pod, State
from lahar.cluster.queue import Queue
from lahar.cluster.shape import Shape
from lahar.lru import LRU
from lahar.objects import Object, Unreadable, vgpu
from lahar.objects.devices import CLASS_PREFIX, ResourceClaim, ResourceClaimTemplate
from lahar.objects.resources import NOTHING

_FITS_KEPT = 256
_MOST_DEMANDS_MINDED = 32
_MOST_CLAIMS_TOGETHER = 16
_EVALUATIONS_FOR_A_CYCLE = 5000
_DECIDED = (State.BINDING, State.PROMISED, State.TENTATIVE)

_Named = tuple[type[Object], str]


class News(NamedTuple):
    """What has followed from the changes since the last cycle."""

    pods: Sequence[Pod]
    """These pods ask for something else now, or are charged something else."""
    may_help: bool
    """This is true if a job that found no devices might find some now."""
    has_taken: bool
    """This is true if somebody else has allocated devices."""


class Devices:
    """The ledger of devices."""

    def __init__(
        self, table: NodeTable, nodes: Nodes, pods: Mapping[str, Pod], model_of: Callable[[Node], str | None]
    ) -> None:
        self.catalog = DeviceCatalog()
        self.awaits_claims = False
        """In a live cluster a pod waits for the claims that are to be made for it. Otherwise the templates will do."""
        self.has_deferred = False
        """This is true while some pods are left to be read before the next cycle."""
        self.choose_cards: Callable[[Pod, Node, Horizon], Sequence[int]] | None = None
        """If a plugin has a say, this gives the places among its node's cards of those that a pod should take."""
        self.pod_demands: dict[Pod, PodDemand] = {}
        self.usage = DeviceUsage(Inventory(self.catalog, table, nodes, model_of, shares_cards=False))
        self.cards = CardTable(self.usage)
        self.holdings = Holdings(self.catalog, self.usage, table, pods)
        self.extended = ExtendedResources(self.catalog, nodes)
        self._table, self._nodes, self._model_of = table, nodes, model_of
        self._sharing: CardSharing | None = None
        self._named_by: dict[_Named, dict[Pod, None]] = {}
        """These pods name each claim and each template."""
        self._fits: LRU[tuple[tuple[Asked, ...], tuple[str, ...]], Fit] = LRU(_FITS_KEPT)
        self._gang: Mapping[Pod, Node | None] = {}
        self.barred: tuple[str, ...] = ()
        """For now, no device of these classes is given out."""
        self._counted_capacities: frozenset[str] = frozenset()
        self._reader = self._new_reader()
        self._stale_pods: dict[Pod, None] = {}
        self._stale_shared: set[_Named] = set()
        """These claims have gained or lost one of several users."""
        self._stale_claims: set[str] = set()
        self._is_inventory_stale = self._is_total_stale = self._is_renewed = False

    # These methods take in news.

    def configure(self, sharing: CardSharing | None) -> None:
        if sharing != self._sharing:
            self._sharing, self._is_inventory_stale = sharing, True

    def apply(self, kind: type[Object], key: str, item: Object | Unreadable | None) -> None:
        if not self.catalog.apply(kind, key, item):
            return
        if kind is ResourceClaim or kind is ResourceClaimTemplate:
            self._stale_pods |= self._named_by.get((kind, key), {})
            # A claim that can no longer be read keeps the devices that it had.
            if kind is ResourceClaim and not isinstance(item, Unreadable):
                self._stale_claims.add(key)
        else:
            self._is_inventory_stale = True

    def note_unseen(self, why: str) -> None:
        if why != self.catalog.unseen:
            self.catalog.unseen, self._is_inventory_stale = why, True

    def note_node(self, old: NodeFacts | None, new: NodeFacts | None) -> None:
        self._is_total_stale = True
        if not (old and new) or self._as_read(old) != self._as_read(new):
            self._is_inventory_stale = True

    def _as_read(self, node: NodeFacts) -> object:
        """Returns all of a node that its devices, and the charges for them, depend on."""
        served = [bool(node.allocatable[name]) for name in self.extended.classes]
        return (node.cards, node.from_devices, served, node.labels if self.usage.inventory.remote else None)

    def note_queues(self, queues: Iterable[Queue]) -> None:
        """Notes the capacities that queues name. A whole device is charged for only those, as it may have dozens."""
        named = {name for each in queues for name in (*each.capability, *each.deserved, *each.guarantee)}
        if (counted := frozenset(name for name in named if f".{CLASS_PREFIX}" in name)) != self._counted_capacities:
            self._counted_capacities, self._is_inventory_stale = counted, True

    def note_models(self) -> None:
        """Notes that the GPUs of some node are charged under another name now."""
        self._is_inventory_stale = True

    def serves(self, pod: Pod) -> bool:
        return pod.devices is not None or self.extended.may_serve(pod.shape)

    def add(self, pod: Pod) -> None:
        self.pod_demands[pod] = PodDemand()
        self._stale_pods[pod] = None
        self._is_inventory_stale |= self.extended.is_new_to(pod.shape)
        for named in _named_in(pod):
            users = self._named_by.setdefault(named, {})
            if named[0] is ResourceClaim and users:
                self._stale_shared.add(named)
            users[pod] = None

    def remove(self, pod: Pod) -> None:
        del self.pod_demands[pod]
        self._stale_pods.pop(pod, None)
        for named in _named_in(pod):
            users = self._named_by[named]
            del users[pod]
            if not users:
                del self._named_by[named]
            elif named[0] is ResourceClaim:
                self._stale_shared.add(named)

    # These methods work out what follows from it.

    @property
    def is_in_use(self) -> bool:
        """Returns False for a cluster without devices, which must pay nothing for them."""
        catalog, inventory = self.catalog, self.usage.inventory
        return bool(self.pod_demands or catalog.slices or self._stale_claims or self._sharing or inventory.places)

    def renew_inventory(self) -> bool:
        """Numbers the devices afresh if that is due, and returns whether it was."""
        if not self._is_inventory_stale:
            return False
        self.usage.follow(
            Inventory(self.catalog, self._table, self._nodes, self._model_of, shares_cards=self._sharing is not None)
        )
        self.usage.inventory.counted_capacities = self._counted_capacities
        self.extended.renew(self.usage.inventory, {pod.shape for pod in self.pod_demands})
        self.cards, self.choose_cards = CardTable(self.usage), None
        self._fits.clear()
        self._reader, self._is_renewed = self._new_reader(), True
        return True

    def settle(self) -> News:
        """Takes in the claims and the pods that have changed. The inventory must have been renewed."""
        may_help, has_taken = self._is_renewed, False
        if self._is_renewed:
            self.holdings.reprice()
            self._stale_pods |= {pod: None for pod in self.pod_demands if pod.node is None or not self._has_all(pod)}
        while self._stale_shared:
            self._stale_pods |= self._named_by.get(self._stale_shared.pop(), {})
        for key in sorted(self._stale_claims):
            old, new = self.holdings.read_claim(key)
            may_help |= old is not None and not (old == new and self.usage.uses[old].counts[Horizon.LATER])
            has_taken |= new is not None and not self.usage.uses[new].pods
            for allocation in filter(None, (old, new)):
                self._stale_pods |= self._named_by.get((ResourceClaim, allocation.claim), {})

        stale, self._stale_pods = sorted(self._stale_pods, key=attrgetter("key")), {}
        # Nothing else happens meanwhile. So a live scheduler reads only so much at a time, from each namespace in turn.
        self._reader.allow_evaluations(_EVALUATIONS_FOR_A_CYCLE if self.awaits_claims else inf)
        changed = [pod for pod in _by_turns(stale) if self._read(pod)]
        self._stale_pods = {pod: None for pod in stale if self.pod_demands[pod] is NOT_READ_YET}
        self.has_deferred = bool(self._stale_pods)
        # A guess comes last, so that it takes no device which another pod is known to have.
        placed = [pod for pod in stale if pod.node and pod.state in OCCUPANCY]
        changed += [pod for pod in placed if self._find_allocations(pod, may_guess=False)]
        changed += [pod for pod in placed if not self._has_all(pod) and self._find_allocations(pod, may_guess=True)]
        if self._is_renewed or self._is_total_stale or (self._table.closed and (stale or self._stale_claims)):
            may_help |= self.holdings.charges.renew_total()
        self._stale_claims.clear()
        self._is_inventory_stale = self._is_total_stale = self._is_renewed = False
        return News(changed, may_help, has_taken)

    def read_at_once(self, pod: Pod) -> None:
        """Reads what a pod asks for that has been added during a cycle, and so cannot wait for `settle`."""
        if pod in self.pod_demands:
            self._read(pod)

    def review(self, pod: Pod) -> None:
        """Gives a pending pod the obstacle that its devices put in its way, unless it has another."""
        if pod.devices and pod.devices.cards:
            self._read(pod)  # Its annotations have a say, and those can be edited.
        if pod.obstacle is None or isinstance(pod.obstacle, DeviceClaimNotReady | CardsNotShared):
            pod.obstacle = self.pod_demands[pod].obstacle

    def _new_reader(self) -> DemandReader:
        return DemandReader(
            self.catalog, self.usage.inventory, self.extended, self._sharing, self._is_shared, self._first_user
        )

    def _is_shared(self, claim: str) -> bool:
        use = self.usage.current(claim)
        return bool(use and use.stored_in) or len(self._named_by.get((ResourceClaim, claim), ())) > 1

    def _first_user(self, claim: str) -> Pod | None:
        """Returns the first by name of the pods that wait for a claim, unless that has its devices."""
        users = () if claim in self.usage.by_claim else self._named_by.get((ResourceClaim, claim), ())
        return min((pod for pod in users if pod.state is State.PENDING), key=attrgetter("key"), default=None)

    def _read(self, pod: Pod) -> bool:
        """Reads what the pod asks for, and returns whether it waits and that has changed."""
        before, self.pod_demands[pod] = self.pod_demands[pod], self._reader.read(pod, awaits_claims=self.awaits_claims)
        if pod.state is not State.PENDING:
            return False
        self._charge_the_least(pod)
        return before[1:] != self.pod_demands[pod][1:]

    def _charge_the_least(self, pod: Pod) -> None:
        demand = self.pod_demands[pod].demand
        pod.set_device_charge(demand.least if demand else NOTHING)

    def _has_all(self, pod: Pod) -> bool:
        return len(pod.allocations) >= max(len(self.pod_demands[pod].claims), 1)

    def _find_allocations(self, pod: Pod, *, may_guess: bool) -> bool:
        """Gives a pod that has a node what its claims or its annotation say. Returns whether its charge has changed.

        A pod whose devices are on no record has some all the same, or will have. So it is given any that are free.
        """
        pod_demand, node, before = self.pod_demands[pod], pod.node, pod.device_charge
        assert node
        known = {allocation.claim: allocation for allocation in pod.allocations}
        open_parts: dict[str, DemandPart] = {}
        for key, part in zip(pod_demand.claims, pod_demand.demand.parts if pod_demand.demand else (), strict=True):
            if (use := self.usage.current(key)) and (use.stored_in or key not in known):
                known[key] = use.allocation
            elif key not in known and isinstance(part.asked, Cards) and (shares := _listed(pod, node, part.asked)):
                known[key] = Allocation(key, Origin.VGPU, shares)
            elif key not in known:
                open_parts[key] = part
        if may_guess and not pod_demand.obstacle:
            known |= {each.claim: each for each in self._choose(pod, open_parts, node, Horizon.NOW) or ()}
        # A pod that was planned from a template has that plan under another key than the claim which has come since.
        allocations = [each for key, each in known.items() if key in pod_demand.claims or pod_demand.obstacle]
        self.holdings.give(pod, tuple(allocations), OCCUPANCY[pod.state], node.name)
        return pod.device_charge != before

    # These methods follow moves.

    def move(self, pod: Pod, state: State, node: Node | None, restored: Allocations) -> None:
        """Gives or takes the pod's devices. It is called before the pod's record changes."""
        if node is None or (occupancy := OCCUPANCY.get(state)) is None:
            self.holdings.take_back(pod, has_ended=state is not State.PENDING)
            if state is not State.PENDING:
                pod.set_device_charge(NOTHING)
                return
            self._charge_the_least(pod)
            # While it had a node, the inventory may have changed without its demand being read again.
            if pod.state not in (State.PROMISED, State.TENTATIVE):
                self._stale_pods[pod] = None
            return
        # Devices for which a pod was only nominated may still be in use.
        stays = pod.node is node and not (state is State.BINDING and OCCUPANCY.get(pod.state) is Occupancy.NOMINATED)
        if restored or stays:
            self.holdings.give(pod, restored or pod.allocations, occupancy, node.name)
            return
        if pod.allocations:
            self.holdings.take_back(pod)
            self._charge_the_least(pod)
        allocations = self._allocate(pod, node, state) if state in _DECIDED else None
        if allocations is None:
            self._stale_pods[pod] = None
        elif len(allocations) == 1 and pod.job and allocations[0].claim not in self.usage.by_claim:
            demand = self.pod_demands[pod].demand
            if demand and demand.is_charge_fixed and demand.least is pod.device_charge:
                self.holdings.give_own(pod, allocations[0], occupancy, node.name)
                return
        self.holdings.give(pod, allocations or (), occupancy, node.name)

    def has_choice(self, shape: Shape) -> bool:
        """Returns whether it can matter to a pod of this shape which devices an equal pod has taken."""
        demands = (each for each in shape.allocators.values() if isinstance(each, Demand))
        return any(
            self.fit(tuple([part.asked for part in each.parts])).has_choice
            for each in demands
            if not any(part.shared for part in each.parts)
        )

    @contextmanager
    def leaving_room_for(self, gang: Mapping[Pod, Node | None]) -> Iterator[None]:
        """Has each pod take devices that leave room for these pods on their nodes. None stands for any node.

        That costs a search for each, and overrules the policy for cards. So it is for when the usual choice has failed.
        """
        before, self._gang = self._gang, gang
        try:
            yield
        finally:
            self._gang = before

    @contextmanager
    def without_classes(self, names: Iterable[str]) -> Iterator[None]:
        """Gives out no device of these classes, which are named as in a queue."""
        before, self.barred = self.barred, tuple(sorted(name.removeprefix(CLASS_PREFIX) for name in names))
        try:
            yield
        finally:
            self.barred = before

    def fit(self, asked: tuple[Asked, ...]) -> Fit:
        if fit := self._fits.get(key := (asked, self.barred)):
            self._fits.move_to_end(key)
            return fit
        sharing = self._sharing or CardSharing()
        return self._fits.put(key, Fit(asked, self.usage, self.extended.nodes_served, sharing, self.cards, self.barred))

    def split(self, demand: Demand) -> tuple[list[DemandPart], list[Use]]:
        """Returns the parts that still need devices, and the uses of the shared claims that have them already."""
        parts, uses = [], []
        for part in demand.parts:
            if part.shared and (use := self.usage.current(part.shared)):
                uses.append(use)
            else:
                parts.append(part)
        return parts, uses

    def _allocate(self, pod: Pod, node: Node, state: State) -> Allocations | None:
        pod_demand = self.pod_demands[pod]
        if pod_demand.demand is None:
            return ()
        joined, open_parts = [], {}
        for key, part in zip(pod_demand.claims, pod_demand.demand.parts, strict=True):
            if part.shared and (use := self.usage.current(key)):
                joined.append(use.allocation)
            else:
                open_parts[key] = part
        horizon = Horizon.NOW if state is State.BINDING else Horizon.LATER
        chosen = self._choose(pod, open_parts, node, horizon, is_decided=True)
        return None if chosen is None else (*joined, *chosen)

    def _choose(
        self, pod: Pod, parts: Mapping[str, DemandPart], node: Node, horizon: Horizon, *, is_decided: bool = False
    ) -> list[Allocation] | None:
        if not parts:
            return []
        if node.facts is None or (self._is_inventory_stale and not self._is_renewed):
            return None
        try:
            fit = self.fit(tuple([part.asked for part in parts.values()]))
        except UnusableError:
            return None
        avoided = self._wanted_by_others(pod, fit, node)
        # A pod that must wait anyway takes the devices that are being freed, and leaves the idle ones to others.
        if horizon is Horizon.LATER and not avoided:
            avoided = fit.bits[node.index] & ~self.usage.loads[Horizon.NOW].busy(node.index)
        # A guess is made between cycles, when a plugin's view of the cluster is out of date.
        if is_decided and not avoided and self.choose_cards and pod.devices and pod.devices.cards:
            avoided = self.cards.all_but(node.index, self.choose_cards(pod, node, horizon))
        results = fit.results(node.index, self.usage.loads[horizon], avoided)
        if results is None:
            return None
        if self._gang:
            results = self._beside_its_gang(pod, parts.values(), node, horizon) or results
        return [
            Allocation(key, part.origin, tuple(each))
            for (key, part), each in zip(parts.items(), results, strict=False)
            if each or part.origin is Origin.CLAIM
        ]

    def _beside_its_gang(
        self, pod: Pod, parts: Iterable[DemandPart], node: Node, horizon: Horizon
    ) -> list[list[Result]] | None:
        """Chooses devices for the pod and for as much of its gang as fits beside it. The pod's own come first."""
        asked, results, refused = [part.asked for part in parts], None, set[Demand]()
        for other, where in self._gang.items():
            if other is pod or other.node or where not in (None, node) or len(asked) >= _MOST_CLAIMS_TOGETHER:
                continue
            pod_demand = self.pod_demands.get(other)
            if pod_demand and pod_demand.demand and not pod_demand.obstacle and pod_demand.demand not in refused:
                more = [*asked, *(part.asked for part in pod_demand.demand.parts if not part.shared)]
                if together := self.fit(tuple(more)).results(node.index, self.usage.loads[horizon]):
                    asked, results = more, together
                else:
                    refused.add(pod_demand.demand)
        return results

    def _wanted_by_others(self, pod: Pod, fit: Fit, node: Node) -> int:
        """Returns the devices that choosier pods of the same job could use. A pod that takes any leaves them those."""
        if (job := pod.job) is None:
            return 0
        others = (job.remembered or {}).get(Demand) or job.remember(Demand, partial(self._asked_in, job.pods))
        if not 1 < len(others) <= _MOST_DEMANDS_MINDED:
            return 0
        wanted = 0
        for asked in others:
            if fit.bits[node.index] & ~(theirs := self.fit(asked).bits[node.index]):
                wanted |= theirs
        return wanted

    def _asked_in(self, pods: Mapping[Pod, None]) -> set[tuple[Asked, ...]]:
        pod_demands = (self.pod_demands[pod] for pod in pods if pod in self.pod_demands and pod.state <= State.BINDING)
        demands = {each.demand for each in pod_demands if each.demand and not each.obstacle}
        return {tuple([part.asked for part in demand.parts if not part.shared]) for demand in demands}


def _by_turns(pods: Sequence[Pod]) -> Iterator[Pod]:
    """Yields the first pod of each namespace, then the second of each, and so on. They must be sorted by key."""
    namespaces = [list(each) for _, each in groupby(pods, attrgetter("namespace"))]
    while namespaces:
        turns = min(map(len, namespaces))
        yield from chain.from_iterable(zip(*namespaces, strict=False))
        namespaces = [each[turns:] for each in namespaces if len(each) > turns]


def _named_in(pod: Pod) -> set[_Named]:
    named: set[_Named] = {(ResourceClaim, extended_claim_key(pod.key, pod.uid))}
    if pod.devices:
        for _, claim, template in pod.devices.claims:
            if claim:
                named.add((ResourceClaim, f"{pod.namespace}/{claim}"))
            if template:
                named.add((ResourceClaimTemplate, f"{pod.namespace}/{template}"))
    return named


def _listed(pod: Pod, node: Node, asked: Cards) -> tuple[Result, ...]:
    """Returns the shares that a bound pod's annotation lists, or none if those cannot be all that it has.

    Its owner can edit the annotation, so no share counts for less than the pod's spec asks.
    """
    cards = {card.uuid: card for card in node.facts.cards} if node.facts else {}
    shares = [each for each in vgpu.read_shares(pod.annotations.get(vgpu.SHARES_ANNOTATION, "")) if each.uuid in cards]
    if len(shares) < sum(request.cards for request in asked.requests):
        return ()

    def results() -> Iterator[Result]:
        requests = (request for request in asked.requests for _ in range(request.cards))
        for request, (uuid, memory, cores) in zip(requests, shares, strict=False):
            amounts = dict(asked.share(request, cards[uuid]))
            amounts[CARD_MEMORY] = min(max(amounts[CARD_MEMORY], memory), cards[uuid].memory)
            amounts[CARD_CORES] = min(max(amounts[CARD_CORES], cores), vgpu.ALL_CORES)
            yield Result(str(request.container), DeviceId("", node.name, uuid), tuple(amounts.items()))

    return tuple(results())
