"""Whether a gang can spare a pod, as far as one node can tell."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Self

from lahar.objects import PodGroup
from lahar.objects.literals import as_integer
from lahar.objects.selectors import all_accept
from lahar.objects.volcano import INDEX_KEY, ROLE_KEY, SubGroupPolicy
from lahar.pressure.eligibility import refuses_eviction
from lahar.pressure.pods import Pod


class Gang(NamedTuple):
    minimum: int
    members: int
    role_minimums: Mapping[str, int] = {}
    is_exempt: bool = False
    policies: Sequence[SubGroupPolicy] = ()

    @classmethod
    def of(cls, group: PodGroup) -> Self:
        spec, members = group.spec, group.status.running + group.status.succeeded
        is_exempt = refuses_eviction(group.metadata)
        return cls(spec.min_member, members, spec.min_task_member, is_exempt, spec.sub_group_policy)

    def needs(self, pod: Pod, leaving: int, lost: Collection[Pod]) -> bool:
        """`lost` are the members that it needed, and that were evicted all the same."""
        if lost and (self.members - leaving < self.minimum or not all(map(self._subgroup_needing, lost))):
            return False
        if subgroup := self._subgroup_needing(pod):
            return subgroup not in map(self._subgroup_needing, lost)
        return self._is_in_minimum(pod, leaving)

    def _subgroup_needing(self, pod: Pod) -> tuple[int, Sequence[str]] | None:
        """No status counts a subgroup's pods, so none is spare. Of subgroups of one pod, the first are needed."""
        labels = pod.metadata.labels
        for position, policy in enumerate(self.policies):
            if (values := policy.values_of(labels)) and all_accept(policy.label_selector.requirements, labels):
                is_needed = policy.sub_group_size > 1 or (as_integer(values[0]) or 0) < policy.min_sub_groups
                return (position, values) if is_needed else None
        return None

    def _is_in_minimum(self, pod: Pod, leaving: int) -> bool:
        """No status counts pods by role, so a role's first pods stand for its minimum."""
        index = pod.metadata.setting(INDEX_KEY) or ""
        place = int(index) if index.isdecimal() and len(index) < 10 else 0
        holds_role = place < self.role_minimums.get(pod.metadata.setting(ROLE_KEY) or "", 0)
        return self.minimum > 1 and (holds_role or self.members - leaving <= self.minimum)


NO_GANG = Gang(minimum=1, members=1)
UNKNOWN_GANG = Gang(minimum=2, members=0)
"""One that may not be read, or makes no sense, is taken to need every pod."""
