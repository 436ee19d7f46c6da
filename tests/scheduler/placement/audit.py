"""One long-lived scheduler beside a plain record of the same manifests, from which the reference checks it."""

from collections import Counter

import pytest

from lahar.cluster import validate
from lahar.scheduler.model.decisions import JobStatus, Start
from tests.scheduler.harness import World, flatten
from tests.scheduler.placement import reference
from tests.scheduler.placement.reference.state import name
from tests.scheduler.placement.verdicts import holds_room_back, placement_config, verdict

ROUNDING = 1e-6
SECONDS_BETWEEN_CYCLES = 15


class AuditedWorld:
    def __init__(self, arguments):
        self.seen = Counter()
        """What has been checked, so that a test can show that it was not idle."""
        self._arguments = arguments
        self._world = World(config=placement_config(arguments))
        self._manifests = {}

    def all(self, kind):
        return [each for each in self._manifests.values() if each["kind"] == kind]

    def apply(self, *manifests):
        self._manifests |= {_key(each): each for each in flatten(manifests)}
        self._world.apply(*manifests)

    def delete(self, *manifests):
        for each in flatten(manifests):
            del self._manifests[_key(each)]
        self._world.delete(*manifests)

    def check(self, pod):
        """The pending pod may go on the same nodes as the reference says, and likes them as much."""
        expected, found = self._expected_scores(pod), verdict(self._world, pod)
        assert list(found.scores) == list(expected)
        assert found.refused == len(self.all("Node")) - len(expected)
        assert _above_the_worst(found.scores) == pytest.approx(_above_the_worst(expected), abs=ROUNDING)
        assert found.chosen in self._best(expected)
        self.seen["placeable" if expected else "unplaceable"] += 1

    def cycle(self):
        """Each bind must be to the reference's best node, given the binds before it."""
        world = self._world
        world.now += SECONDS_BETWEEN_CYCLES
        for decision in world.scheduler.cycle(world.cluster, world.now):
            if isinstance(decision, Start):
                for placement in decision.placements:
                    # The reference knows nothing of room that is held for another job.
                    self._bind(placement, is_comparable=not holds_room_back(world))
            elif isinstance(decision, JobStatus) and getattr(decision.reason, "placed", 0):
                self.seen["rolled back"] += 1
        validate(world.cluster)

    def _bind(self, placement, is_comparable):
        key = ("Pod", placement.pod.namespace, placement.pod.name)
        pod = self._manifests[key]
        if is_comparable:
            assert placement.node in self._best(self._expected_scores(pod)), placement
            self.seen["bound"] += 1
        self._manifests[key] = pod | {"spec": pod["spec"] | {"nodeName": placement.node}}

    def _expected_scores(self, pod):
        state = reference.State(self._manifests.values())
        failures = reference.failed_checks(pod, state, self._arguments)
        fitting = [node for node, failed in zip(state.nodes, failures, strict=True) if not failed]
        return dict(zip(map(name, fitting), reference.total_scores(pod, fitting, state, self._arguments), strict=True))

    def _best(self, scores):
        """Only `binpack` gives fractions, and so ties that rounding may break either way."""
        highest = max(scores.values(), default=0)
        best = [node for node, score in scores.items() if score > highest - ROUNDING] or [None]
        return best if self._arguments["binpack.weight"] else best[:1]


def _key(manifest):
    return manifest["kind"], manifest["metadata"].get("namespace"), name(manifest)


def _above_the_worst(scores):
    """A part that is the same on all nodes may be left out."""
    worst = min(scores.values(), default=0)
    return {node: score - worst for node, score in scores.items()}
