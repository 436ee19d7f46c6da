"""The search for a job with a network topology or with subgroups: a domain for the job, and in it one for each part."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from lahar.cluster import Cluster, Horizon, Reason
from lahar.scheduler.placement.attempt import Attempt, QueueCheck
from lahar.scheduler.placement.given_nodes import in_passes
from lahar.scheduler.placement.placer import Fence, Placer
from lahar.scheduler.reasons import NoNodeFits
from lahar.scheduler.topology import counting
from lahar.scheduler.topology.closeness import fewest_below, lowest_above, roomiest, tightest_first
from lahar.scheduler.topology.reasons import Confinement, NoDomain, NoDomainFits, UnknownTier, faults_up_to
from lahar.scheduler.trial import Trial
from lahar.scheduler.waiting.lineup import Lineup
from lahar.scheduler.waiting.need import Need, Run, Tether

if TYPE_CHECKING:
    from lahar.scheduler.placement.search import Search

_CHOICES_TRIED = 8
_PODS_TRIED = 1000
"""Small choices are cheap, so more of them are tried: up to so many pods in all."""


class Siting:
    def __init__(
        self, cluster: Cluster, placer: Placer, search: "Search", lineup: Lineup, refuse: QueueCheck, horizon: Horizon
    ) -> None:
        self._cluster, self._placer, self._search = cluster, placer, search
        self._lineup, self._refuse, self._horizon = lineup, refuse, horizon
        self._network = placer.network
        self._stuck: Run | None = None
        """The pods for which the latest try failed."""

    def place(self, need: Need, fences: Sequence[Fence]) -> Trial | None:
        """Only domains that a count shows to have room are tried."""
        if need.tether is None:
            return self._place_inside(need, fences)
        for tries, domain in enumerate(self._domains(need, need.tether, fences)):
            if trial := self._place_inside(need, [*fences, *domain]):
                return trial
            # What no count sees, such as a missing neighbour, need not be found out in every domain.
            if not tries and not any(self._placer.choose(shape, self._horizon, fences) for shape in need.shapes):
                break
        self._stuck = need.runs[0]
        return None

    def last_try(self, need: Need, fences: Sequence[Fence]) -> Trial | Reason:
        """In the roomiest domain, to learn what stands in the way there."""
        network, tether = self._network, need.tether
        if tether is None:
            return self._last_try_inside(need, fences)
        if (limit := counting.limit_of(network, tether.topology)) is None:
            return UnknownTier(
                tether.topology.highest_tier_name, tuple(network.tiers_by_name), faults_up_to(network, 0)
            )
        subgroup = None if need.parts else need.runs[0].subgroup
        tier, faults = network.describe(limit), faults_up_to(network, limit)
        # Other fences are left out of the count, so that they show as obstacles if they are what keeps it out.
        placer, outer = self._placer, [fence for fence in fences if fence.is_domain]
        when_empty = placer.within(outer, {shape: placer.room_when_empty(shape) for shape in need.shapes})
        if (best := roomiest(network, need, placer.rooms(need, self._horizon, outer), when_empty)) is None:
            return NoDomain(subgroup, tier, len(tether.places), faults)
        outcome = self._last_try_inside(need, [*fences, self._placer.fence_around(best)])
        if not isinstance(outcome, NoNodeFits) or best == network.whole:
            return outcome
        wider = lowest_above(network, limit, need, tether, self._placer.rooms(need, self._horizon, fences))
        name, is_occupied = network.domains[best].name, bool(tether.places)
        confinement = Confinement(subgroup, tier, name, is_occupied, outcome.placed, outcome.needed, wider)
        return NoDomainFits.around(outcome, confinement, faults)

    def _domains(self, need: Need, tether: Tether, fences: Sequence[Fence]) -> Iterator[Sequence[Fence]]:
        network, room = self._network, self._placer.rooms(need, self._horizon, fences)
        ranked = tightest_first(network, need, tether, room, self._placer.domain_scores)
        for domain in counting.roomy(network, need, room, ranked):
            fence = self._placer.fence_around(domain)
            if fewest := fewest_below(network, domain, need, tether, room):
                yield [fence, fence._replace(allowed=fewest[1], shapes=frozenset(fewest[:1]))]
            yield [fence]

    def _place_inside(self, need: Need, fences: Sequence[Fence]) -> Trial | None:
        """Where there is a choice of subgroups, one that fails is left out of the next."""
        if not need.parts:
            return self._place_pods(need, fences)
        runs = counting.usable_runs(self._network, need, self._placer.rooms(need, self._horizon, fences))
        lacking = {part.subgroup for part in need.parts if part.lacking}
        for _ in range(max(_CHOICES_TRIED, _PODS_TRIED // need.size)):
            if (choice := need.choice(runs)) is None:
                break
            self._stuck = choice.runs[-1]
            is_refused = need.leaves_choice and self._refuse(choice.least)
            if trial := None if is_refused else self._place_pieces(choice, fences):
                return trial
            stuck = self._stuck
            runs = [
                run
                for run in runs
                if run.subgroup != stuck.subgroup or not (run.subgroup in lacking or run.kind == stuck.kind)
            ]
        return None

    def _place_pieces(self, need: Need, fences: Sequence[Fence]) -> Trial | None:
        """A piece that finds no room after the others gets one try ahead of them."""
        pieces, trial = need.pieces(), Trial(self._cluster)

        def place(piece: Need) -> bool:
            if placed := self.place(piece, fences):
                trial.absorb(placed)
            return placed is not None

        if in_passes(pieces, place):
            return trial
        trial.undo()
        stuck = self._stuck
        again = sorted(pieces, key=lambda piece: stuck not in piece.runs)
        if again != pieces and in_passes(again, place):
            return trial
        trial.undo()
        self._stuck = stuck
        return None

    def _place_pods(self, need: Need, fences: Sequence[Fence]) -> Trial | None:
        for runs, company in self._search.ways(need, self._horizon):
            attempt = self._attempt(need, [*fences, *company])
            if attempt.complete(runs):
                return attempt.trial
            self._stuck = attempt.left_behind(runs)[0]
            attempt.trial.undo()
        return None

    def _last_try_inside(self, need: Need, fences: Sequence[Fence]) -> Trial | Reason:
        if not need.parts:
            attempt = self._attempt(need, fences)
            if attempt.complete(need.runs):
                return attempt.trial
            reason = attempt.reason(need.runs)
            attempt.trial.undo()
            return reason
        choice, trial = need.pinned(need.runs), Trial(self._cluster)
        if refusal := self._refuse(choice.least):
            return refusal
        for piece in choice.pieces():
            outcome = self.place(piece, fences) or self.last_try(piece, fences)
            if isinstance(outcome, NoNodeFits):
                outcome = replace(outcome, placed=outcome.placed + len(trial.pods), needed=choice.size)
            if isinstance(outcome, Reason):
                trial.undo()
                return outcome
            trial.absorb(outcome)
        return trial

    def _attempt(self, need: Need, fences: Sequence[Fence]) -> Attempt:
        return Attempt(self._cluster, self._placer, self._lineup, need, self._horizon, self._refuse, fences)
