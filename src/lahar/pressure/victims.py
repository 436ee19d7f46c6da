"""Decides which pod is evicted for a shortage.

The judge narrows the node's pods down in four steps:

- `to_blame` finds the pods that caused the shortage.
- `is_protected` and `LeavingPods` rule out those that may not be evicted, and those that are going already.
- `worth_evicting` checks that the rest are enough to cure it.
- `VictimRanking` sorts them, with those that a gang needs further back.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from math import inf
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from lahar.objects import Metadata, PodGroup
from lahar.objects.literals import as_integer, is_true
from lahar.objects.podgroups import AnyGroup
from lahar.objects.selectors import all_accept
from lahar.objects.volcano import INDEX_KEY, PREEMPTABLE_KEY, ROLE_KEY, SubGroupPolicy
from lahar.pressure.samples import KATALYST_LEVEL, Pod
from lahar.pressure.settings import Settings

FAR_MORE = 4
"""A pod is not evicted in place of pods that are more than this many times as far over their requests."""
FAR_MORE_THAN_BORROWERS = 10
"""Batch pods in borrowed room stay for a hog that is over its request by more than this many times what they borrow
together. Evicting so little for so large a hog would only buy a moment.
"""

_CRITICAL_PRIORITY = 2_000_000_000
_MIRROR_ANNOTATION = "kubernetes.io/config.mirror"

STUCK_AFTER = 30
"""A pod that is this many seconds past its grace period is no longer expected to free anything."""

_NEGLIGIBLE = 0.01
"""A pod that would free no more than this share of the shortfall hardly helps."""
_GANGS_AT_ONCE = 16


def to_blame(pods: Sequence[Pod], resource: str, reliefs: Mapping[str, float], shortfall: float) -> list[Pod]:
    """Returns the pods that may be evicted for this shortage, if nothing else protects them.

    Only use and requests count here. Priorities, gangs, exemptions and refusals play no part: a tenant can arrange all
    of those for its own pods, and they must not move an eviction onto a neighbour.

    `pods` must include those that cannot be evicted. If one of them has caused the shortage, its neighbours then stay,
    and the kubelet is left to evict it.
    """
    users = [pod for pod in pods if reliefs.get(pod.uid)]
    over_reserved = {pod.uid: pod.use_over(pod.reserved, resource, reliefs[pod.uid]) for pod in users}
    # Borrowers are batch pods that use more than the node has set aside for them. They give way to the other pods,
    # and are compared only with each other.
    borrowers = {
        pod.uid: pod.use_over(pod.request, resource, reliefs[pod.uid])
        for pod in users
        if pod.is_batch and over_reserved[pod.uid]
    }
    worst, worst_borrowers = (_over_request_of_worst(each, reliefs, shortfall) for each in (over_reserved, borrowers))
    borrowers_matter = FAR_MORE_THAN_BORROWERS * sum(over_reserved[uid] for uid in borrowers) >= worst

    def is_to_blame(pod: Pod) -> bool:
        if pod.uid in borrowers:
            return borrowers_matter and FAR_MORE * borrowers[pod.uid] >= worst_borrowers
        over = over_reserved[pod.uid]
        return FAR_MORE * over >= worst and (over > 0 or pod.is_batch)

    return [pod for pod in users if is_to_blame(pod)]


def _over_request_of_worst(over: Mapping[str, float], reliefs: Mapping[str, float], shortfall: float) -> float:
    """Takes the pods that are furthest over their requests until they are enough, and returns how far the last is."""
    for uid in sorted(over, key=over.__getitem__, reverse=True):
        shortfall -= reliefs[uid]
        if shortfall <= 0:
            return over[uid]
    return 0


def refuses_eviction(pod_or_group: Metadata) -> bool:
    preemptable = pod_or_group.setting(PREEMPTABLE_KEY)
    return preemptable is not None and not is_true(preemptable)


def is_protected(pod: Pod, settings: Settings) -> bool:
    """Says whether this is a pod that the agent never evicts, whatever a plugin asks."""
    metadata = pod.metadata
    return (
        pod.priority >= _CRITICAL_PRIORITY
        or _MIRROR_ANNOTATION in metadata.annotations
        or any(owner.kind == "DaemonSet" for owner in metadata.owner_references)
        or metadata.annotations.get(KATALYST_LEVEL) == "system_cores"
        or refuses_eviction(metadata)
        or metadata.namespace in settings.exempt_namespaces
        or any(metadata.setting(key) is not None for key in settings.exempt_keys)
    )


class _Evicted(NamedTuple):
    """A pod that this agent has evicted, and when its grace period ends."""

    pod: Pod
    deadline: float
    is_urgent: bool


class LeavingPods:
    """Knows which pods are on their way out, and so will free what they use without another eviction."""

    def __init__(self, urgent_grace: float, *, is_dry_run: bool) -> None:
        self.last_eviction = -inf
        self._urgent_grace = urgent_grace
        self._is_dry_run = is_dry_run
        self._evicted: dict[str, _Evicted] = {}

    def record(self, pod: Pod, grace: float, now: float, *, is_urgent: bool) -> None:
        """Notes an eviction. The watch shows it only later, and never shows that of a dry run."""
        self._evicted[pod.uid] = _Evicted(pod, now + grace, is_urgent)
        self.last_eviction = now

    def forget_all_but(self, pods: Iterable[Pod], before: float) -> None:
        """Forgets the pods that have gone, but not at once: a gang that one of them broke must still look broken."""
        if self._evicted:
            uids = {pod.uid for pod in pods}
            self._evicted = {uid: each for uid, each in self._evicted.items() if uid in uids or each.deadline > before}

    def is_leaving(self, pod: Pod, now: float, *, is_urgent: bool) -> bool:
        """Says whether the pod can be counted on to go soon enough. A dry run's victims count as gone for good."""
        if self._is_dry_run and pod.uid in self._evicted:
            return True
        deadline = self._deadline(pod)
        return now - STUCK_AFTER < deadline < inf and not (is_urgent and self._is_slow(pod, now))

    def can_be_asked(self, pod: Pod, now: float, *, is_urgent: bool) -> bool:
        """Says whether an eviction would change anything. An urgent one can cut short a long grace period."""
        if self._is_dry_run and pod.uid in self._evicted:
            return False
        return self._deadline(pod) == inf or (is_urgent and self._is_slow(pod, now))

    def has_begun(self, pod: Pod) -> bool:
        return self._deadline(pod) < inf

    def needed_members(self) -> dict[str | None, list[Pod]]:
        """Returns, for each gang, the pods that were evicted although it needed them."""
        members: dict[str | None, list[Pod]] = {}
        for each in self._evicted.values():
            if each.pod.is_needed:
                members.setdefault(each.pod.gang, []).append(each.pod)
        return members

    def _deadline(self, pod: Pod) -> float:
        return evicted.deadline if (evicted := self._evicted.get(pod.uid)) else pod.deadline

    def _is_slow(self, pod: Pod, now: float) -> bool:
        """Says whether the pod has more grace left than an urgent eviction would give it."""
        was_hurried = pod.uid in self._evicted and self._evicted[pod.uid].is_urgent
        return not was_hurried and self._deadline(pod) > now + self._urgent_grace


class GangStatus(NamedTuple):
    """Says what a PodGroup tells one node about a gang: its minimums, and how many members it has."""

    minimum: int
    members: int
    role_minimums: Mapping[str, int] = {}
    is_exempt: bool = False
    policies: Sequence[SubGroupPolicy] = ()

    @classmethod
    def of(cls, group: AnyGroup) -> Self:
        if not isinstance(group, PodGroup):  # Nothing counts its members, so none is taken to be surplus.
            return cls(group.spec.minimum, members=0)
        spec, members = group.spec, group.status.running + group.status.succeeded
        is_exempt = refuses_eviction(group.metadata)
        return cls(spec.min_member, members, spec.min_task_member, is_exempt, spec.sub_group_policy)

    def needs(self, pod: Pod, leaving: int, lost: Collection[Pod]) -> bool:
        """Says whether evicting this pod would break the gang or a subgroup. What is broken already needs nobody.

        `leaving` counts the gang's pods on this node that are on their way out. `lost` are the members that it needed,
        and that were evicted all the same.
        """
        if lost and (self.members - leaving < self.minimum or not all(map(self._subgroup_needing, lost))):
            return False
        if subgroup := self._subgroup_needing(pod):
            return subgroup not in map(self._subgroup_needing, lost)
        return self._is_in_minimum(pod, leaving)

    def _subgroup_needing(self, pod: Pod) -> tuple[int, Sequence[str]] | None:
        """Returns the subgroup that needs this pod, if one does.

        No status counts a subgroup's pods, so none of them is taken to be surplus. Where each subgroup is a single pod,
        the first `minSubGroups` are the needed ones.
        """
        labels = pod.metadata.labels
        for position, policy in enumerate(self.policies):
            if (values := policy.values_of(labels)) and all_accept(policy.label_selector.requirements, labels):
                is_needed = policy.sub_group_size > 1 or (as_integer(values[0]) or 0) < policy.min_sub_groups
                return (position, values) if is_needed else None
        return None

    def _is_in_minimum(self, pod: Pod, leaving: int) -> bool:
        """Says whether a minimum needs the pod. No status counts pods by role, so a role's first pods are needed."""
        index = pod.metadata.setting(INDEX_KEY) or ""
        position = int(index) if index.isdecimal() and len(index) < 10 else 0
        is_in_role_minimum = position < self.role_minimums.get(pod.metadata.setting(ROLE_KEY) or "", 0)
        return self.minimum > 1 and (is_in_role_minimum or self.members - leaving <= self.minimum)


NO_GANG = GangStatus(minimum=1, members=1)
UNKNOWN_GANG = GangStatus(minimum=2, members=0)
"""A gang whose PodGroup may not be read, or makes no sense, is taken to need every pod."""


def worth_evicting(pods: Sequence[Pod], reliefs: Mapping[str, float], shortfall: float) -> list[Pod]:
    """Returns the pods to choose from, which are none unless together they would cure the shortage.

    Pods that would hardly help are left out, if the others are enough.
    """
    for least in (shortfall * _NEGLIGIBLE, 0):
        useful = [pod for pod in pods if reliefs.get(pod.uid, 0) > least]
        if sum(reliefs[pod.uid] for pod in useful) >= shortfall:
            return useful
    return []


def count_to_cure(ranked: Sequence[Pod], reliefs: Mapping[str, float], shortfall: float) -> int:
    """Returns how many of the first pods must go to cure the shortage."""
    return 1 + sum(freed < shortfall for freed in accumulate(reliefs[pod.uid] for pod in ranked))


class VictimRanking:
    """Sorts pods for eviction during one step, and notes which PodGroups must be read to be sure of the order."""

    def __init__(
        self,
        on_node: Sequence[Pod],
        gangs: Mapping[str, GangStatus],
        leaving_pods: LeavingPods,
        failed_at: Mapping[str, float],
    ) -> None:
        self.unread: set[str] = set()
        """The keys of the PodGroups that must be read before a choice can be made."""
        self._on_node = on_node
        self._gangs = gangs
        self._leaving_pods = leaving_pods
        self._failed_at = failed_at

    def order(self, pods: Iterable[Pod], key: Callable[[Pod], tuple[Any, ...]]) -> list[Pod]:
        """Returns the pods with the first to evict at the front. Those whose eviction has failed come last.

        A gang that has not been read is taken to need nobody, so reading it can only move its pods back. Once the gangs
        at the front have been read, no other need be.
        """
        leaving = Counter(pod.gang for pod in self._on_node if self._leaving_pods.has_begun(pod))
        lost = self._leaving_pods.needed_members()

        def judged(pod: Pod) -> Pod:
            gang = self._gangs.get(pod.gang or "", NO_GANG)
            return replace(pod, is_needed=gang.needs(pod, leaving[pod.gang], lost.get(pod.gang, ())))

        return sorted(
            map(judged, pods), key=lambda pod: (self._failed_at.get(pod.uid, -inf), key(pod), pod.metadata.key)
        )

    def is_sure_of(self, ranked: Sequence[Pod], front: int) -> bool:
        """Says whether the gangs of the first pods have been read. If not, it asks for them and some that follow."""
        if all(pod.gang is None or pod.gang in self._gangs for pod in ranked[:front]):
            return True
        unread = dict.fromkeys(pod.gang for pod in ranked if pod.gang and pod.gang not in self._gangs)
        self.unread.update([*unread][:_GANGS_AT_ONCE])
        return False
