"""One greedy pass over a need's runs, in one order."""

from collections import Counter
from collections.abc import Callable, Sequence

from lahar.cluster import Cluster, Horizon, Node, Pod, Reason, Shape, State
from lahar.objects.resources import Resources
from lahar.scheduler.placement.placer import Fence, Placer
from lahar.scheduler.reasons import NoNodeFits, OverShare
from lahar.scheduler.trial import Trial
from lahar.scheduler.waiting.lineup import Lineup
from lahar.scheduler.waiting.need import Kind, Need, Run, Shortfall

QueueCheck = Callable[[Resources], Reason | None]


class Attempt:
    def __init__(
        self,
        cluster: Cluster,
        placer: Placer,
        lineup: Lineup,
        need: Need,
        horizon: Horizon,
        refuse: QueueCheck,
        fences: Sequence[Fence],
    ) -> None:
        self.trial = Trial(cluster)
        self._placer = placer
        self._lineup = lineup
        self._need = need
        self._horizon = horizon
        # Without a choice of pods, the queue has been asked about all of them already.
        self._refuse = refuse if need.leaves_choice else None
        self._fences = fences
        self._shortfall = Shortfall(need.missing)
        self._taken = Counter[Kind]()
        self._left: list[int] = []

    def complete(self, runs: Sequence[Run]) -> bool:
        self._left = [run.pods for run in runs]
        while True:
            before = self._shortfall.pods
            for position, run in enumerate(runs):
                self._left[position] -= self._place(run, min(self._left[position], self._shortfall.wants(run.role)))
            # A pod that found no node may find one beside a pod that was placed after it.
            if self._shortfall.pods in (0, before) or len(runs) == 1:
                return not self._shortfall.pods

    def left_behind(self, runs: Sequence[Run]) -> list[Run]:
        return [run for run, left in zip(runs, self._left, strict=True) if left and self._shortfall.wants(run.role)]

    def reason(self, runs: Sequence[Run]) -> Reason:
        """Why the pods that are still wanted stayed behind."""
        wanted = [run.shape for run in self.left_behind(runs)]
        refusals = [self._refuse(shape.request) if self._refuse else None for shape in wanted]
        # A job that a share alone holds back must be seen as such, since it may yet borrow.
        if refusal := next((each for each in refusals if isinstance(each, OverShare)), refusals[0]):
            return refusal
        shape, placer = wanted[0], self._placer
        obstacles = placer.obstacles(shape, self._horizon, self._fences)
        # More nodes would not help a pod that a filter fails on.
        return placer.filter_failure(shape) or NoNodeFits(
            self._taken.total(), self._need.size, shape.request, obstacles, placer.stuck_pods(shape)
        )

    def _place(self, run: Run, count: int) -> int:
        while count and self._refuse and self._refuse(run.shape.request * count):
            count -= 1
        if not count:
            return 0
        pods = self._lineup.next_pods(run, self._taken[run.kind], count)
        state = State.BINDING if self._horizon is Horizon.NOW else State.PROMISED
        placed = self._place_in_steps(pods, run.shape) if state is State.BINDING and not self._fences else 0
        if placed < len(pods):
            placed += self.trial.place(pods[placed:], state, lambda: self._choose(run.shape))
        self._taken[run.kind] += placed
        return self._shortfall.fill(run.role, placed)

    def _place_in_steps(self, pods: Sequence[Pod], shape: Shape) -> int:
        placed = 0
        while placed < len(pods) and (nodes := self._placer.choose_several(shape, len(pods) - placed)):
            self.trial.place_on(pods[placed : placed + len(nodes)], State.BINDING, nodes)
            placed += len(nodes)
        return placed

    def _choose(self, shape: Shape) -> Node | None:
        node = self._placer.choose(shape, Horizon.NOW, self._fences)
        if node is None and self._horizon is Horizon.LATER:
            return self._placer.choose(shape, Horizon.LATER, self._fences)
        return node
