"""What can be taken from a job (a pod that it can spare, or all of it), and the harm in taking it."""

from collections.abc import Iterable, Mapping, Sequence
from math import fsum

from msgspec import Struct
from msgspec.structs import astuple

from lahar.cluster import Job, Pod, Shape
from lahar.cluster.states import PLACED, State
from lahar.objects.resources import dominant_share
from lahar.scheduler.policy import Policy


class Harm(Struct, frozen=True, order=True, gc=False):
    """Less is better, field by field. Job priority is settled earlier, by how many strata are searched."""

    queue_rank: int
    jobs_stopped: int
    pod_priority: float
    work_lost: float
    """Dominant share of the cluster, times seconds run."""
    pods: int
    first_name: str
    """Settles ties, so that the order in which pods arrived does not."""

    @classmethod
    def of(cls, parts: Sequence["Harm"]) -> "Harm":
        if len(parts) < 2:
            return parts[0] if parts else NO_HARM
        ranks, stopped, priorities, work, pods, names = zip(*map(astuple, parts), strict=True)
        return cls(max(ranks), sum(stopped), max(priorities), fsum(work), sum(pods), min(names))


NO_HARM = Harm(0, 0, float("-inf"), 0, 0, "")


class Unit(Struct, frozen=True):
    job: Job
    pods: Sequence[Pod]
    is_whole: bool


class Units:
    def __init__(self, policy: Policy, total: Mapping[str, int], now: float) -> None:
        self._policy = policy
        self._total = total
        self._now = now
        self._shares: dict[Shape, float] = {}

    def spare(self, job: Job, pods: Iterable[Pod]) -> list[Pod]:
        """Those of the pods, taken in order, that the job can lose together and still go on."""
        if (most := job.count(*PLACED) - 1) < 1:
            return []
        left = {
            role: job.ready(role) - needed for role, needed in sorted(self._policy.floors(job), key=lambda m: m.pods)
        }
        if min(left.values(), default=0) < 0:
            return []
        most = min(most, left.get(None, most))
        spare: list[Pod] = []
        for pod in pods:
            if len(spare) < most and left.get(pod.role, 1) > 0:
                left[pod.role] = left.get(pod.role, most) - 1
                spare.append(pod)
        return spare

    def whole(self, job: Job) -> Unit:
        return Unit(job, [pod for pod in job.pods if pod.state in PLACED or pod.state is State.PROMISED], True)

    def holding(self, pod: Pod) -> Unit:
        """The least that can be taken so that this pod goes."""
        assert pod.job
        return Unit(pod.job, [pod], False) if self.spare(pod.job, [pod]) else self.whole(pod.job)

    def breaks_gang(self, unit: Unit) -> bool:
        """False for the last pods of a job that has no minimum, or whose finished pods have met it."""
        return unit.is_whole and any(
            unit.job.ready(role) - sum(role in (None, pod.role) for pod in unit.pods) < needed
            for role, needed in self._policy.floors(unit.job)
        )

    def harm(self, unit: Unit, queue_rank: int) -> Harm:
        if len(unit.pods) == 1:
            [pod] = unit.pods
            return Harm(queue_rank, unit.is_whole, pod.priority, self._work(pod), 1, pod.key)
        priority, work = max(pod.priority for pod in unit.pods), fsum(map(self._work, unit.pods))
        return Harm(queue_rank, unit.is_whole, priority, work, len(unit.pods), unit.job.key)

    def _work(self, pod: Pod) -> float:
        if pod.started is None or pod.started >= self._now:
            return 0
        if (share := self._shares.get(pod.shape)) is None:
            share = self._shares[pod.shape] = dominant_share(pod.shape.request, self._total)
        return share * (self._now - pod.started)
