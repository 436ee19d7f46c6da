"""Over seeded histories no volume is given twice, none is out of reach, and what is remembered changes nothing."""

import os
import random
from collections import Counter

import pytest

from lahar.cluster.events import ClaimsFailed
from lahar.scheduler.model.decisions import Start
from testbed.builders import HOSTNAME, gang, group, node, pod, priority_class
from testbed.storage import MANY, ONCE, ONE_POD, ZONE, claim, csi_node, local_class, storage_class, using, volume
from tests.scheduler.harness import World, config, plan

LAYOUT = config(["gang"], ["priority", "predicates", "nodeorder"], actions="enqueue, allocate, preempt")
NAMES = ["a1", "a2", "b1", "b2"]


class History:
    """Plays the API server and the controllers, for one scheduler that remembers failures and one that does not."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.limits = {name: dice.randint(1, 4) for name in NAMES}
        self.volumes, self.claims, self.pods, self.owners, self.placed = {}, {}, {}, {}, {}
        self.waiting = []
        self.started = self.evicted = 0
        start = [local_class(), storage_class("made"), priority_class("high", 10)]
        start += [node(name, gpu=2, labels={ZONE: name[0]}) for name in NAMES]
        start += [csi_node(name, limit) for name, limit in self.limits.items()]
        self.worlds = [World(start, config=LAYOUT, short_cuts=each) for each in (True, False)]

    def apply(self, *manifests):
        for world in self.worlds:
            world.apply(manifests)

    def step(self, number):
        dice = self.dice
        dice.choice([self.add_volume, self.add_job, self.add_job, self.end_wait, self.end_wait, self.end_job])(
            f"x{number}"
        )
        remembering, forgetting = (world.cycle(after=1) for world in self.worlds)
        assert (remembering.binds, remembering.claims) == (forgetting.binds, forgetting.claims)
        assert remembering.victims == forgetting.victims
        self.placed |= remembering.binds
        self.waiting += [each for each in remembering.decisions if isinstance(each, Start)]
        self.check()
        self.started += len(remembering.claims)
        self.evicted += len(remembering.victims)
        for name in remembering.victims:
            self.delete(name)

    def add_volume(self, name):
        place = self.dice.choice([{"on": self.dice.choice(NAMES)}, {"zone": self.dice.choice("ab")}])
        self.volumes[name] = {"size": self.dice.randint(1, 3), "modes": [ONCE, MANY, ONE_POD]} | place
        self.apply(volume(name, **self.volumes[name]))

    def add_job(self, name):
        dice, size = self.dice, self.dice.randint(1, 3)
        for each in (f"{name}-{i}" for i in range(size)):
            self.claims[each] = {"size": dice.randint(1, 2), "of": dice.choice(["local", "made", "made"])}
            self.claims[each]["modes"] = [dice.choice([ONCE, MANY, ONE_POD])]
            self.pods[each] = (name, dice.sample(list(self.claims)[-3:], dice.randint(0, min(2, len(self.claims)))))
            self.apply(claim(each, **self.claims[each]), self.pod(each))
        self.apply(group(name, size, priorityClassName=dice.choice(["", "high"])))

    def end_wait(self, _):
        if not self.waiting:
            return
        start = self.waiting.pop(0)
        if self.dice.random() < 0.2:
            for each, _ in start.placements:
                self.placed.pop(each.name, None)
                for world in self.worlds:
                    world.cluster.apply(ClaimsFailed(each.key, "", "", world.now + 2, blames_node=False))
            return
        if start.claims:
            for key, on, name in start.claims.bindings:
                self.bind(key.removeprefix("default/"), on, name)
        self.apply([self.pod(each.name, on) for each, on in start.placements])

    def end_job(self, _):
        waiting = {start.job for start in self.waiting}
        if jobs := sorted({job for job, _ in self.pods.values() if f"default/{job}" not in waiting}):
            ended = self.dice.choice(jobs)
            for name in [name for name, (job, _) in self.pods.items() if job == ended]:
                self.delete(name)

    def bind(self, owner, on, name):
        if owner not in self.owners.values():
            name = name or f"pv-{owner}"
            fields = self.volumes.setdefault(name, self.claims[owner] | {"zone": on[0]})
            assert self.owners.setdefault(name, owner) == owner
            halves = [
                volume(name, claimRef={"namespace": "default", "name": owner}, phase="Bound", **fields),
                claim(owner, volumeName=name, phase="Bound", **self.claims[owner]),
            ]
            self.apply(self.dice.sample(halves, 2))

    def delete(self, name):
        for world in self.worlds:
            world.delete(self.pod(name))
        del self.pods[name]
        self.placed.pop(name, None)

    def pod(self, name, on=None):
        job, claims = self.pods[name]
        return pod(name, job, on=on, gpu=1, spec=using(*claims))

    def check(self):
        promised = {each for start in self.waiting if start.claims for each in start.claims.bindings if each.target}
        pairs = {(name, key.removeprefix("default/")) for key, _, name in promised} | self.owners.items()
        volume_of = {owner: name for name, owner in pairs}
        assert len(pairs) == len(volume_of) == len(dict(pairs))
        uses = [(each, on) for name, on in self.placed.items() for each in self.pods[name][1]]
        for each, on in uses:
            if each in volume_of:
                fields = self.volumes[volume_of[each]]
                assert (fields.get("on", on), fields.get("zone", on[0])) == (on, on[0])
                assert fields["size"] >= self.claims[each]["size"]
            else:
                assert self.claims[each]["of"] == "made"
        assert all(
            users == 1
            for each, users in Counter(each for each, _ in uses).items()
            if ONE_POD in self.claims[each]["modes"]
        )
        attached = Counter(on for each, on in set(uses) if self.claims[each]["of"] == "made")
        assert all(attached[name] <= limit for name, limit in self.limits.items())


def test_the_rules_hold_over_histories():
    histories = [History(seed) for seed in range(int(os.environ.get("LAHAR_TEST_SEEDS", "4")))]
    for history in histories:
        for number in range(30):
            history.step(number)
    assert sum(history.started for history in histories) > len(histories)
    assert any(history.evicted for history in histories)


@pytest.mark.parametrize("seed", range(20))
def test_each_claim_of_a_pod_gets_the_smallest_volume_that_smaller_claims_have_left(seed):
    dice = random.Random(seed)
    places = [{}, {"on": "a1"}, {"on": "a2"}, {"zone": "a"}, {"zone": "b"}]
    volumes = {f"v{i:02}": (dice.randint(1, 6), dice.choice(places)) for i in range(12)}
    claims = {f"c{i}": size for i, size in enumerate(dice.sample(range(1, 7), 3))}
    left = sorted((size, name) for name, (size, place) in volumes.items() if place in ({}, {"on": "a1"}, {"zone": "a"}))
    expected = {}
    for name in sorted(claims, key=claims.get):
        expected[name] = next(
            (each for size, each in left if size >= claims[name] and each not in expected.values()), None
        )

    outcome = plan(
        [node(name, labels={ZONE: name[0]}) for name in NAMES],
        [local_class(), *[volume(name, size, **place) for name, (size, place) in volumes.items()]],
        [claim(name, size) for name, size in claims.items()],
        gang("g", 1, cpu=1, spec=using(*claims) | {"nodeSelector": {HOSTNAME: "a1"}}),
    )
    starts = [each for each in outcome.decisions if isinstance(each, Start)]
    given = {key.removeprefix("default/"): name for start in starts for key, _, name in start.claims.bindings}
    assert given == (expected if all(expected.values()) else {})
