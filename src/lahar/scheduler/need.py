"""What a job must be given for its next step, said without naming the job, so that twins can share the answer."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import msgspec

from lahar.cluster import Cluster, Job, Pod, Shape, State
from lahar.objects.resources import NOTHING, Resources
from lahar.scheduler.contracts import Minimum
from lahar.scheduler.policy import Policy


class Run(NamedTuple):
    """Equal pods that stand next to each other in the job's order."""

    shape: Shape
    role: str
    pods: int


class Shortfall:
    """How many more pods a job's minimums call for, as pods are found for it."""

    def __init__(self, missing: Iterable[Minimum]) -> None:
        most: dict[str | None, int] = {}
        for role, pods in missing:
            most[role] = max(pods, most.get(role, 0))
        self._of_any_role = max(0, most.pop(None, 0) - sum(most.values()))
        self._by_role = most
        self.pods = self._of_any_role + sum(most.values())

    def wants(self, role: str) -> int:
        return self._by_role.get(role, 0) + self._of_any_role

    def fill(self, role: str, pods: int) -> int:
        """Counts up to so many pods of this role, and says how many of them were of use."""
        pods = min(pods, self.wants(role))
        if own := min(pods, self._by_role.get(role, 0)):
            self._by_role[role] -= own
        self._of_any_role -= pods - own
        self.pods -= pods
        return pods


class Need(msgspec.Struct, frozen=True, cache_hash=True, dict=True):
    """Pods must be taken from `runs` until nothing is `missing`."""

    runs: tuple[Run, ...]
    missing: tuple[Minimum, ...]

    @cached_property
    def is_best_effort(self) -> bool:
        return all(run.shape.is_best_effort for run in self.runs)

    @cached_property
    def size(self) -> int:
        return self.missing[0].pods if len(self.missing) == 1 else Shortfall(self.missing).pods

    @cached_property
    def leaves_choice(self) -> bool:
        return len(self.runs) > 1 and sum(run.pods for run in self.runs) > self.size

    def first_choice(self) -> Resources:
        """The request of the pods that are tried first."""
        shortfall = Shortfall(self.missing)
        return sum((run.shape.request * shortfall.fill(run.role, run.pods) for run in self.runs), NOTHING)

    def pinned(self, order: Sequence[Run]) -> "Need":
        """The same need, with only the pods that this order tries first."""
        if order is self.runs and not self.leaves_choice:
            return self
        shortfall = Shortfall(self.missing)
        runs = [run._replace(pods=shortfall.fill(run.role, run.pods)) for run in order]
        return Need(tuple([run for run in runs if run.pods]), self.missing)

    @cached_property
    def least(self) -> Resources:
        """No choice of pods asks for less than this."""
        if not self.leaves_choice:
            return self.first_choice()
        return reduce(Resources.at_most, (run.shape.request for run in self.runs)) * self.size

    def could_be_met(self, room: Mapping[Shape, int] | None = None) -> bool:
        """False proves that it cannot be, given `room` for so many pods of each shape (or for all of them)."""
        if room is None and len(self.runs) == 1 and self.missing[0].role is None and len(self.missing) == 1:
            return self.runs[0].pods >= self.size
        shortfall, taken = Shortfall(self.missing), Counter[Shape]()
        for run in self.runs:
            pods = run.pods if room is None else min(run.pods, room[run.shape])
            shortfall.fill(run.role, pods)
            taken[run.shape] += run.pods
        most = sum(pods if room is None else min(pods, room[shape]) for shape, pods in taken.items())
        return not shortfall.pods and most >= self.size


_ONE_MORE = (Minimum(None, 1),)
_NO_NODES = frozenset[str]()


def missing_of(job: Job, minimums: Iterable[Minimum]) -> tuple[Minimum, ...]:
    """What these minimums still call for."""
    return tuple([Minimum(role, short) for role, pods in minimums if (short := pods - job.ready(role)) > 0])


class Lineup:
    """A job's pending pods, in the order in which they are to be placed."""

    @classmethod
    def of(cls, job: Job, cluster: Cluster, policy: Policy) -> "Lineup":
        pending = [pod for pod in job.pods if pod.state is State.PENDING] if job.count(State.PENDING) else []
        for pod in pending if cluster.volumes.pending else ():
            if pod.claims:
                cluster.volumes.review(pod)
        if len(pending) > 1:
            pending.sort(key=policy.pod_order)
        return cls(job, pending, policy.minimums(job), cluster.shape_of)

    def __init__(self, job: Job, pending: list[Pod], minimums: list[Minimum], shape_of: Callable[[Pod], Shape]) -> None:
        self.job = job
        self._minimums = minimums
        self.blocked: list[Pod] = []
        self.refused_nodes: frozenset[str] = _NO_NODES
        self._pods: dict[tuple[Shape, str], list[Pod]] = {}
        self._order: list[tuple[tuple[Shape, str], int]] = []
        """Whose turn it is, and for how many pods."""
        for pod in pending:
            if pod.setbacks and not pod.setbacks.refused_nodes <= self.refused_nodes:
                self.refused_nodes |= pod.setbacks.refused_nodes
            if pod.obstacle:
                self.blocked.append(pod)
                continue
            self._pods.setdefault(kind := (shape_of(pod), pod.role), []).append(pod)
            earlier = self._order.pop()[1] if self._order and self._order[-1][0] == kind else 0
            self._order.append((kind, earlier + 1))

    def missing(self) -> tuple[Minimum, ...]:
        return missing_of(self.job, self._minimums)

    def needs(self, minimums: Iterable[Minimum] | None = None) -> Sequence[Need]:
        """The next step for `allocate` and the next for `backfill`, where the job has the pods for them."""
        missing = self.missing() if minimums is None else missing_of(self.job, minimums)
        return _needs(tuple(self._order), missing)

    def next_pods(self, run: Run, skip: int, count: int) -> Sequence[Pod]:
        return self._pods[run.shape, run.role][skip : skip + count]

    def pods_for(self, need: Need) -> list[tuple[Pod, Shape]]:
        """The pods of a need that leaves no choice, in its order."""
        taken, pods = Counter[tuple[Shape, str]](), []
        for run in need.runs:
            pods += [(pod, run.shape) for pod in self.next_pods(run, taken[run.shape, run.role], run.pods)]
            taken[run.shape, run.role] += run.pods
        return pods

    def drop_placed(self) -> None:
        """Pods of one kind are always taken from the front."""
        placed: dict[tuple[Shape, str], int] = {}
        for kind, pods in self._pods.items():
            placed[kind] = next((i for i, pod in enumerate(pods) if pod.state is State.PENDING), len(pods))
            del pods[: placed[kind]]
        order = []
        for kind, count in self._order:
            gone = min(count, placed[kind])
            placed[kind] -= gone
            if count > gone:
                order.append((kind, count - gone))
        self._order = order


@lru_cache(maxsize=256)
def _needs(order: tuple[tuple[tuple[Shape, str], int], ...], missing: tuple[Minimum, ...]) -> tuple[Need, ...]:
    """Cached, as jobs come in crowds of twins."""
    shortfall = Shortfall(missing or _ONE_MORE)
    listed: dict[tuple[Shape, str], int] = {}
    ordinary: list[Run] = []
    best_effort: list[Run] = []
    for kind, count in order:
        shape, role = kind
        # Pods that this step could not use are left out.
        if count := min(count, shortfall.wants(role) - listed.get(kind, 0)):
            listed[kind] = listed.get(kind, 0) + count
            (best_effort if shape.is_best_effort else ordinary).append(Run(shape, role, count))
    # Best-effort pods that make up a minimum are placed along with the others, or the gang would start in part.
    choices = (ordinary and ordinary + (best_effort if missing else []), best_effort)
    needs = [Need(tuple(runs), missing or _ONE_MORE) for runs in choices if runs]
    return tuple([need for need in needs if need.could_be_met()])
