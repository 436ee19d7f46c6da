"""The buckets of `task-topology`: the sets of a job's pods that would best share a node."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import permutations

from lahar.plugin import CPU, MEMORY, Job, Pod, Shape, State

_AFFINITY_KEY = "volcano.sh/task-topology-affinity"
_ANTI_AFFINITY_KEY = "volcano.sh/task-topology-anti-affinity"
_ORDER_KEY = "volcano.sh/task-topology-task-order"
ANNOTATIONS = (_AFFINITY_KEY, _ANTI_AFFINITY_KEY, _ORDER_KEY)
_TERMINATING = (State.RELEASING, State.LINGERING)
_SIZE_OF = {CPU: 1.0, MEMORY: 2.0**-20}
"""A thousandth of a core counts as much as a MiB, and as a thousandth of anything else."""


def has_rules(job: Job) -> bool:
    return _AFFINITY_KEY in job.annotations or _ANTI_AFFINITY_KEY in job.annotations


@dataclass(eq=False)
class Bucket:
    pods: list[Pod] = field(default_factory=list)
    roles: Counter[str] = field(default_factory=Counter)
    unplaced: int = 0
    size: float = 0
    """Of its unplaced pods."""

    def add(self, pod: Pod) -> None:
        self.pods.append(pod)
        self.roles[pod.role] += 1
        if not pod.node_name:
            self.unplaced += 1
            self.size += sum(amount * _SIZE_OF.get(name, 1000) for name, amount in pod.shape.request.items())


class Layout:
    """It is made once. Where the pods stand is read from the pods, so that a trial which is undone leaves no trace."""

    def __init__(self, job: Job) -> None:
        self._by_role: defaultdict[str, list[Pod]] = defaultdict(list)
        for pod in job.pods:
            if pod.role and (pod.state is State.PENDING or (pod.node_name and pod.state not in _TERMINATING)):
                self._by_role[pod.role].append(pod)
        attracting, repelling, order = _stated(job)
        self._attracts, self._repels = _partners(attracting), _partners(repelling)
        precedence = {role: ((*order, role).index(role), self._strongest_rule(role)) for role in self._by_role}
        ruled = [pod for role in self._attracts.keys() | self._repels.keys() for pod in self._by_role[role]]
        # Shorter names first, so that worker-2 comes before worker-10.
        buckets = self._fill(sorted(ruled, key=lambda pod: (precedence[pod.role], len(pod.name), pod.name)))

        self.largest = max((len(bucket.pods) for bucket in buckets), default=1)
        self.bucket_of = {pod: bucket for bucket in buckets for pod in bucket.pods}
        self.place = {
            pod: (-bucket.unplaced, age, position)
            for age, bucket in enumerate(buckets)
            for position, pod in enumerate(bucket.pods)
        }
        """Where each pod of a role with a rule stands in the order of placing."""
        for pods in self._by_role.values():
            pods.sort(key=lambda pod: self.place.get(pod, ()))

    def next_pod(self, role: str, shape: Shape) -> Pod | None:
        pending = (pod for pod in self._by_role[role] if pod.state is State.PENDING and not pod.obstacle)
        return next((pod for pod in pending if pod.shape.plain is shape.plain), None)

    def repelling(self, role: str) -> list[Pod]:
        return [pod for other in self._repels.get(role, ()) for pod in self._by_role[other]]

    def _strongest_rule(self, role: str) -> int:
        attracted = self._attracts.get(role, set())
        return (role in self._repels.get(role, ()), bool(attracted - {role}), role in attracted, True).index(True)

    def _fill(self, pods: list[Pod]) -> list[Bucket]:
        by_node: defaultdict[str, Bucket] = defaultdict(Bucket)
        for pod in pods:
            if pod.node_name:
                by_node[pod.node_name].add(pod)
        buckets = list(by_node.values())
        # A bucket that repels a role goes on doing so while that role is dealt, so it is looked at only once.
        welcoming: dict[str, list[Bucket]] = {}
        for pod in (pod for pod in pods if not pod.node_name):
            pulls = {bucket: self._pull(bucket, pod.role) for bucket in welcoming.get(pod.role, buckets)}
            welcoming = {pod.role: (open_ones := [bucket for bucket, pull in pulls.items() if pull >= 0])}
            if not open_ones:
                open_ones.append(Bucket())
                buckets += open_ones
            min(open_ones, key=lambda bucket: (-pulls.get(bucket, 0), bucket.size)).add(pod)
        return buckets

    def _pull(self, bucket: Bucket, role: str) -> int:
        attracted, repelled = self._attracts.get(role, ()), self._repels.get(role, ())
        return sum(pods * ((other in attracted) - (other in repelled)) for other, pods in bucket.roles.items())


def _stated(job: Job) -> tuple[list[list[str]], list[list[str]], list[str]]:
    """As in Volcano, a role that the job lacks, or that a group repeats, voids all three annotations."""
    attracting, repelling, [order, *_] = (
        [list(filter(None, map(str.strip, group.split(",")))) for group in job.annotations.get(key, "").split(";")]
        for key in ANNOTATIONS
    )
    roles = {pod.role for pod in job.pods}
    is_sound = all(len(roles.intersection(group)) == len(group) for group in (*attracting, *repelling, order))
    return (attracting, repelling, order) if is_sound else ([], [], [])


def _partners(groups: list[list[str]]) -> dict[str, set[str]]:
    """A role alone in its group is paired with itself."""
    partners: dict[str, set[str]] = {}
    for roles in groups:
        for one, other in permutations(roles * 2 if len(roles) == 1 else roles, 2):
            partners.setdefault(one, set()).add(other)
    return partners
