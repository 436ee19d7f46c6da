"""Whether a gang can spare a pod, as far as one node can tell."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from lahar.objects import PodGroup
from lahar.objects.volcano import ROLE_KEY
from lahar.pressure.eligibility import refuses_eviction
from lahar.pressure.pods import Pod

_INDEX_KEY = "volcano.sh/task-index"


class Gang(NamedTuple):
    minimum: int
    members: int
    role_minimums: Mapping[str, int] = {}
    is_exempt: bool = False

    @classmethod
    def of(cls, group: PodGroup) -> Self:
        members = group.status.running + group.status.succeeded
        return cls(group.spec.min_member, members, group.spec.min_task_member, refuses_eviction(group.metadata))

    def needs(self, pod: Pod, leaving: int) -> bool:
        """No status counts pods by role, so a role's first pods stand for its minimum."""
        index = pod.metadata.setting(_INDEX_KEY) or ""
        place = int(index) if index.isdecimal() and len(index) < 10 else 0
        holds_role = place < self.role_minimums.get(pod.metadata.setting(ROLE_KEY) or "", 0)
        return self.minimum > 1 and (holds_role or self.members - leaving <= self.minimum)


NO_GANG = Gang(minimum=1, members=1)
UNKNOWN_GANG = Gang(minimum=2, members=0)
"""One that may not be read, or makes no sense, is taken to need every pod."""
