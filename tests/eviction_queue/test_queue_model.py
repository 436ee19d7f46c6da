"""The queue against a model that is one list, searched from end to end."""

from dataclasses import dataclass
from itertools import groupby

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from lahar.eviction_queue import EvictionQueue, EvictionUnit, Lane, Request, WholeJob
from lahar.objects import Metadata
from tests.properties import examples

# Powers of two keep the arithmetic exact.
RATES = {Lane.PRESSURE: 4, Lane.PREEMPTION: 1, Lane.SLOW: 0.25}

uids = st.sampled_from("abcdefgh")
producers = st.sampled_from(["one", "other"])
requests = st.builds(
    lambda uid, job: Request(Metadata(uid=uid), "n", "why", 30, job),
    uids,
    st.sampled_from([None, WholeJob("x", "0"), WholeJob("x", "0"), WholeJob("y", "0")]),
)
units = st.builds(
    EvictionUnit,
    producers,
    st.sampled_from(Lane),
    st.lists(requests, min_size=1, max_size=4).map(tuple),
    is_under_way=st.sampled_from([False] * 7 + [True]),
)


@dataclass(eq=False)
class Row:
    request: Request
    unit: EvictionUnit
    must_follow: bool
    is_popped: bool = False

    @property
    def uid(self):
        return self.request.pod.uid

    @property
    def rank(self):
        return 0 if self.must_follow else self.unit.lane


class Model:
    def __init__(self):
        self.rows = []
        self.allowance = dict(RATES)

    def let_pass(self, seconds):
        self.allowance = {lane: min(self.allowance[lane] + seconds * rate, rate) for lane, rate in RATES.items()}

    def put(self, row):
        if all(row.rank < other.rank for other in self.rows if other.uid == row.uid):
            self.rows = [*(other for other in self.rows if other.uid != row.uid), row]

    def take_out(self, matches):
        taken = [row for row in self.rows if matches(row) and not row.must_follow]
        self.rows = [row for row in self.rows if row not in taken]
        return taken

    def waiting(self):
        return sorted((row for row in self.rows if not row.is_popped), key=lambda row: row.rank)

    def due(self):
        return [row for row in self.waiting() if row.must_follow or self.allowance[row.unit.lane] >= 0]

    def pop(self, limit):
        taken = []
        while self.due() and (limit is None or len(taken) < limit):
            unit = self.due()[0].unit
            for row in [row for row in self.waiting() if row.unit is unit]:
                row.is_popped = True
                taken.append(row)
                if not row.must_follow:
                    self.allowance[unit.lane] -= 1
        return [list(rows) for _, rows in groupby(taken, key=lambda row: row.unit)]


def facts(entries):
    return [(entry.uid, entry.unit, entry.must_follow) for entry in entries]


class QueueAgainstModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.queue, self.model, self.now = EvictionQueue(), Model(), 0
        self.on_their_way = {}
        """The row of each entry that was popped and has not ended, withdrawn or not."""
        for lane, rate in RATES.items():
            self.queue.set_rate(lane, rate)

    @rule(units=st.lists(units, max_size=3), replacing=st.none() | producers)
    def add(self, units, replacing):
        self.queue.add(units, replacing=replacing)
        rows = [Row(request, unit, unit.is_under_way) for unit in units for request in unit.requests]
        repeated = {row.uid for row in rows}
        self.model.take_out(lambda row: row.unit.producer == replacing and not (row.is_popped and row.uid in repeated))
        for row in rows:
            self.model.put(row)

    @rule(uids=st.lists(uids))
    def withdraw(self, uids):
        assert set(facts(self.queue.withdraw(uids))) == set(facts(self.model.take_out(lambda row: row.uid in uids)))

    @rule(seconds=st.sampled_from([0.25, 1, 8]))
    def wait(self, seconds):
        self.now += seconds
        self.model.let_pass(seconds)

    @rule(limit=st.none() | st.integers(0, 4))
    def pop(self, limit):
        popped, expected = self.queue.pop(self.now, limit), self.model.pop(limit)
        assert [*map(facts, popped)] == [*map(facts, expected)]
        for entries, rows in zip(popped, expected, strict=True):
            self.on_their_way.update(zip(entries, rows, strict=True))

    @precondition(lambda self: self.on_their_way)
    @rule(which=st.integers(0, 99), is_accepted=st.booleans())
    def end(self, which, is_accepted):
        entry = [*self.on_their_way][which % len(self.on_their_way)]
        (self.queue.accept if is_accepted else self.queue.drop)(entry)
        ended = self.on_their_way.pop(entry)
        self.model.rows = [row for row in self.model.rows if row is not ended]
        if is_accepted and ended.request.whole_job and not ended.must_follow:
            for row in self.on_their_way.values():
                if row.unit is ended.unit and row.request.whole_job == ended.request.whole_job:
                    row.must_follow = True
                    self.model.put(row)

    @invariant()
    def it_lists_what_was_popped_and_then_the_rest_in_order(self):
        listed, popped = facts(self.queue.entries()), facts(row for row in self.model.rows if row.is_popped)
        assert set(listed[: len(popped)]) == set(popped)
        assert listed[len(popped) :] == facts(self.model.waiting())

    @invariant()
    def a_pod_has_one_entry(self):
        listed = [entry.uid for entry in self.queue.entries()]
        assert len(listed) == len(set(listed))

    @invariant()
    def it_wants_a_popped_entry_until_that_is_withdrawn(self):
        for entry, row in self.on_their_way.items():
            assert self.queue.wants(entry) == (row in self.model.rows)

    @invariant()
    def it_knows_when_something_is_due(self):
        assert (self.queue.next_due <= self.now) == bool(self.model.due())


TestQueueAgainstModel = QueueAgainstModel.TestCase
TestQueueAgainstModel.settings = examples(150, stateful_step_count=40)
