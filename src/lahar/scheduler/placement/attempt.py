"""One greedy pass over a need's runs, in one order."""

from collections import Counter
from collections.abc import Callable, Sequence

from lahar.cluster import Cluster, Horizon, Node, Pod, Reason, Shape, State
from lahar.objects.resources import Resources
from lahar.scheduler.model.need import Kind, Need, PodSet, Shortfall
from lahar.scheduler.model.pending_pods import PendingPods
from lahar.scheduler.model.reasons import NoNodeFits, OverShare
from lahar.scheduler.placement.placer import NodeMask, Placer
from lahar.scheduler.trial import Trial

QueueCheck = Callable[[Resources], Reason | None]


class Attempt:
    def __init__(
        self,
        cluster: Cluster,
        placer: Placer,
        pending_pods: PendingPods,
        need: Need,
        horizon: Horizon,
        refuse: QueueCheck,
        masks: Sequence[NodeMask],
    ) -> None:
        self.trial = Trial(cluster)
        self._placer = placer
        self._pending_pods = pending_pods
        self._need = need
        self._horizon = horizon
        # Without a choice of pods, the queue has been asked about all of them already.
        self._refuse = refuse if need.leaves_choice else None
        self._masks = masks
        self._shortfall = Shortfall(need.missing)
        self._taken = Counter[Kind]()
        self._left: list[int] = []

    def complete(self, pod_sets: Sequence[PodSet]) -> bool:
        self._left = [pod_set.pods for pod_set in pod_sets]
        while True:
            before = self._shortfall.pods
            for position, pod_set in enumerate(pod_sets):
                self._left[position] -= self._place(
                    pod_set, min(self._left[position], self._shortfall.wants(pod_set.role))
                )
            # A pod that found no node may find one beside a pod that was placed after it.
            if self._shortfall.pods in (0, before) or len(pod_sets) == 1:
                return not self._shortfall.pods

    def left_behind(self, pod_sets: Sequence[PodSet]) -> list[PodSet]:
        return [
            pod_set
            for pod_set, left in zip(pod_sets, self._left, strict=True)
            if left and self._shortfall.wants(pod_set.role)
        ]

    def reason(self, pod_sets: Sequence[PodSet]) -> Reason:
        """Why the pods that are still wanted stayed behind."""
        wanted = [pod_set.shape for pod_set in self.left_behind(pod_sets)]
        refusals = [self._refuse(shape.request) if self._refuse else None for shape in wanted]
        # A job that a share alone holds back must be seen as such, since it may yet borrow.
        if refusal := next((each for each in refusals if isinstance(each, OverShare)), refusals[0]):
            return refusal
        shape, placer = wanted[0], self._placer
        obstacles = placer.obstacles(shape, self._horizon, self._masks)
        # More nodes would not help a pod that a filter fails on.
        return placer.filter_failure(shape) or NoNodeFits(
            self._taken.total(), self._need.size, shape.request, obstacles, placer.stuck_pods(shape)
        )

    def _place(self, pod_set: PodSet, count: int) -> int:
        while count and self._refuse and self._refuse(pod_set.shape.request * count):
            count -= 1
        if not count:
            return 0
        pods = self._pending_pods.next_pods(pod_set, self._taken[pod_set.kind], count)
        state = State.BINDING if self._horizon is Horizon.NOW else State.PROMISED
        placed = self._place_in_steps(pods, pod_set.shape) if state is State.BINDING and not self._masks else 0
        if placed < len(pods):
            placed += self.trial.place(pods[placed:], state, lambda: self._choose(pod_set.shape))
        self._taken[pod_set.kind] += placed
        return self._shortfall.fill(pod_set.role, placed)

    def _place_in_steps(self, pods: Sequence[Pod], shape: Shape) -> int:
        placed = 0
        while placed < len(pods) and (nodes := self._placer.choose_several(shape, len(pods) - placed)):
            self.trial.place_on(pods[placed : placed + len(nodes)], State.BINDING, nodes)
            placed += len(nodes)
        return placed

    def _choose(self, shape: Shape) -> Node | None:
        node = self._placer.choose(shape, Horizon.NOW, self._masks)
        if node is None and self._horizon is Horizon.LATER:
            return self._placer.choose(shape, Horizon.LATER, self._masks)
        return node
