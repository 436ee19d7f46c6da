"""No needless victim: with the claimant's nodes fixed, puts back every job and every pod that can stay."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from lahar.cluster import Cluster, Horizon, Job, Node, Pod, State
from lahar.cluster.subgroups import Subgroup, Subgroups
from lahar.objects.resources import Tally
from lahar.scheduler.contracts.answers import SortKey
from lahar.scheduler.placement.given_nodes import Seat, in_passes, seat_all
from lahar.scheduler.placement.placer import Placer
from lahar.scheduler.policy import Policy
from lahar.scheduler.victims.taken import Taken


class Sparing:
    def __init__(
        self,
        cluster: Cluster,
        placer: Placer,
        policy: Policy,
        seats: Sequence[Seat],
        victims: Taken,
        has_queue_room: Callable[[], bool],
    ) -> None:
        self._cluster, self._placer, self._policy = cluster, placer, policy
        self._seats, self._victims, self._has_queue_room = seats, victims, has_queue_room
        self._looks_around = any(map(placer.looks_around, {seat.shape for seat in seats}))
        self._seats_on: dict[Node | None, list[Seat]] = {}
        for seat in seats:
            self._seats_on.setdefault(seat.node, []).append(seat)

    def claimant_fits(self) -> bool:
        """A victim may have been the very neighbour that one of its pods was placed for."""
        return not self._looks_around or self._fit(self._seats)

    def put_back(self, dearness: Callable[[Job, Sequence[Pod]], SortKey]) -> None:
        jobs = self._victims.by_job()
        for job in sorted(jobs, key=lambda job: dearness(job, jobs[job]), reverse=True):
            if not self._try(job, jobs[job]) and len(jobs[job]) > 1:
                for sets in (self._by_subgroup(job, jobs[job]), [[pod] for pod in jobs[job]]):
                    left = [pods for pods in sets if pods[0] in self._victims.was]
                    in_passes(sorted(left, key=partial(dearness, job), reverse=True), partial(self._try, job))

    def _by_subgroup(self, job: Job, pods: Sequence[Pod]) -> list[list[Pod]]:
        sets: dict[Subgroup, list[Pod]] = {}
        for pod in pods:
            if job.subgroups and (subgroup := job.subgroups.of(pod)):
                sets.setdefault(subgroup, []).append(pod)
        return list(sets.values())

    def _try(self, job: Job, pods: Sequence[Pod]) -> bool:
        if not self._have_room(pods):
            return False
        self._victims.put_back(pods)
        if self._may_stay(job, pods):
            return True
        self._victims.take_again(pods)
        return False

    def _may_stay(self, job: Job, pods: Sequence[Pod]) -> bool:
        if not self._policy.is_whole(job) and not self._victims.was.keys().isdisjoint(job.pods):
            return False
        if job.subgroups and self._is_subgroup_in_part(job, job.subgroups, pods[0]):
            return False
        beside = [seat for node in {pod.node for pod in pods} for seat in self._seats_on.get(node, ())]
        return self._has_queue_room() and self._fit(beside) and self.claimant_fits()

    def _is_subgroup_in_part(self, job: Job, subgroups: Subgroups, returned: Pod) -> bool:
        if (subgroup := subgroups.of(returned)) is None or subgroups.ready[subgroup] >= subgroup.division.size:
            return False
        is_gang = any(role == subgroup.division for role, _ in self._policy.floors(job))
        return is_gang and not self._victims.was.keys().isdisjoint(subgroups.members[subgroup])

    def _have_room(self, returning: Sequence[Pod]) -> bool:
        """Most victims are needed for their resources, which shows without touching the books."""
        more: defaultdict[Node, Tally] = defaultdict(Tally)
        for pod in returning:
            if pod.node and pod.node in self._seats_on:
                more[pod.node].add(pod.shape.request)
        return all(
            self._cluster.nodes.held(resource, node, Horizon.LATER) + amount <= node.facts.allocatable[resource]
            for node, amounts in more.items()
            for resource, amount in amounts.items()
            if node.facts and any(resource in seat.shape.request for seat in self._seats_on[node])
        )

    def _fit(self, seats: Sequence[Seat]) -> bool:
        for seat in seats:
            self._cluster.move(seat.pod, State.PENDING, None)
        if seat_all(self._cluster, self._placer, seats, State.SKETCHED):
            return True
        for seat in seats:
            self._cluster.move(seat.pod, State.SKETCHED, seat.node)
        return False
