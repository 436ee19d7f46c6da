"""The smaller gangs into which a PodGroup's `subGroupPolicy` divides its pods."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lahar.cluster.pod import Pod
from lahar.cluster.states import READY
from lahar.objects.selectors import all_accept
from lahar.objects.volcano import NetworkTopology, SubGroupPolicy


class SubgroupPolicy(NamedTuple):
    """One of a job's subgroup policies. As the subject of a minimum, it stands for its whole subgroups."""

    position: int
    name: str
    size: int
    topology: NetworkTopology | None


class Subgroup(NamedTuple):
    policy: SubgroupPolicy
    values: tuple[str, ...]

    def __str__(self) -> str:
        return "/".join((self.policy.name or str(self.policy.position), *self.values))


class Subgroups:
    def __init__(self, policies: Sequence[SubGroupPolicy], pods: Iterable[Pod]) -> None:
        self.policies = {
            SubgroupPolicy(position, each.name, max(each.sub_group_size, 1), each.network_topology): each
            for position, each in enumerate(policies)
        }
        self.members: dict[Subgroup, dict[Pod, None]] = {}
        self.ready = Counter[Subgroup]()
        self.whole = Counter[SubgroupPolicy]()
        self._rules = [
            (subgroup_policy, each, each.label_selector.requirements) for subgroup_policy, each in self.policies.items()
        ]
        for pod in pods:
            self.add(pod)
            self.count(pod, pod.state in READY)

    def of(self, pod: Pod) -> Subgroup | None:
        """Under the first policy that selects it, and all of whose keys it has values for."""
        for subgroup_policy, policy, requirements in self._rules:
            if (values := policy.values_of(pod.labels)) and all_accept(requirements, pod.labels):
                return Subgroup(subgroup_policy, values)
        return None

    def add(self, pod: Pod) -> None:
        if subgroup := self.of(pod):
            self.members.setdefault(subgroup, {})[pod] = None

    def remove(self, pod: Pod) -> None:
        if subgroup := self.of(pod):
            del self.members[subgroup][pod]
            if not self.members[subgroup]:
                del self.members[subgroup]

    def count(self, like: Pod, ready: int) -> None:
        """So many more pods of this one's subgroup are ready."""
        if ready and (subgroup := self.of(like)):
            self.whole[subgroup.policy] += self._whole_gained(subgroup, ready)
            self.ready[subgroup] += ready
            if not self.ready[subgroup]:
                del self.ready[subgroup]

    def whole_after(self, subgroup_policy: SubgroupPolicy, pods: Iterable[Pod], sign: int) -> int:
        """How many subgroups would be whole if these pods became ready (sign 1), or ceased to be (-1)."""
        changes = Counter(each for each in map(self.of, pods) if each and each.policy == subgroup_policy)
        return self.whole[subgroup_policy] + sum(
            self._whole_gained(each, sign * pods) for each, pods in changes.items()
        )

    def _whole_gained(self, subgroup: Subgroup, more: int) -> int:
        ready, size = self.ready[subgroup], subgroup.policy.size
        return (ready + more >= size) - (ready >= size)
