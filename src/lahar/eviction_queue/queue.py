"""The eviction queue, and the rate limit of its lanes.

An entry stays after it has been popped, until `accept` or `drop` ends it. So it can still be withdrawn, and whoever
popped it asks `wants` before each attempt.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf

from lahar.eviction_queue.requests import EvictionUnit, Lane, Request, WholeJob

BURST_SECONDS = 1.0
"""This much unused time is saved up, so that a caller who comes a little late loses none of the rate."""

_AHEAD_OF_ALL_LANES = 0


@dataclass(slots=True)
class _RateLimit:
    """A rate that may be overdrawn: a unit of any size leaves at once, and the next waits until it is paid for."""

    pods_per_second: float = inf
    # The debt is kept in pods, so that a new rate applies to it too.
    _owed: int = 0
    _since: float = -inf

    @property
    def free_at(self) -> float:
        return self._since + self._owed / self.pods_per_second

    def charge(self, pods: int, now: float) -> None:
        self._since = max(self.free_at, now - BURST_SECONDS)
        self._owed = pods


@dataclass(slots=True, eq=False)
class Entry:
    """One pod's request while it is in the queue."""

    request: Request
    unit: EvictionUnit
    must_follow: bool
    """Another pod of its job has been accepted, so this one goes first and cannot be withdrawn."""
    peers: set["Entry"] = field(default_factory=set, repr=False)
    """The entries of the same whole job that were popped with this one and have not ended."""

    @property
    def uid(self) -> str:
        return self.request.pod.uid

    @property
    def rank(self) -> int:
        """The key of the lane that it waits in. A lower one is more urgent."""
        return _AHEAD_OF_ALL_LANES if self.must_follow else self.unit.lane


@dataclass(slots=True)
class _LaneQueue:
    """The units that wait in one lane, in order, each with its entries by UID."""

    rate_limit: _RateLimit = field(default_factory=_RateLimit)
    units: OrderedDict[EvictionUnit, dict[str, Entry]] = field(default_factory=OrderedDict)


class EvictionQueue:
    """Decides which evictions go next, and knows which are still wanted."""

    def __init__(self) -> None:
        self._lanes = {rank: _LaneQueue() for rank in (_AHEAD_OF_ALL_LANES, *Lane)}
        self._entries: dict[str, Entry] = {}
        self._popped: dict[str, Entry] = {}

    def set_rate(self, lane: Lane, pods_per_second: float) -> None:
        """Limits a lane's rate. Until this is called, it has no limit."""
        self._lanes[lane].rate_limit.pods_per_second = pods_per_second

    def add(self, units: Sequence[EvictionUnit], *, replacing: str | None = None) -> None:
        """Queues the units. A pod that has an entry keeps it, unless the new one is more urgent.

        The producer named by `replacing` loses its earlier entries, except those that have been popped and are asked
        for again.
        """
        if replacing is not None:
            on_their_way = {request.pod.uid for unit in units for request in unit.requests} & self._popped.keys()
            earlier = {uid for uid, entry in self._entries.items() if entry.unit.producer == replacing}
            self.withdraw(earlier - on_their_way)
        for unit in units:
            for request in unit.requests:
                entry = Entry(request, unit, must_follow=unit.is_under_way)
                if self._admit(entry):
                    self._lanes[entry.rank].units.setdefault(unit, {})[entry.uid] = entry

    def withdraw(self, uids: Iterable[str]) -> list[Entry]:
        """Takes out these pods' entries, and returns them. Those that must follow their job stay."""
        withdrawn = []
        for uid in uids:
            if (entry := self._entries.get(uid)) and not entry.must_follow:
                self._remove(entry)
                withdrawn.append(entry)
        return withdrawn

    def pop(self, now: float, limit: int | None = None) -> list[list[Entry]]:
        """Returns the entries of each unit whose turn has come. `limit` counts pods, and the last unit may pass it."""
        room = inf if limit is None else limit
        popped = []
        for lane in self._lanes.values():
            while lane.units and room > 0 and lane.rate_limit.free_at <= now:
                _, entries = lane.units.popitem(last=False)
                lane.rate_limit.charge(len(entries), now)
                room -= len(entries)
                self._popped |= entries
                _link_peers(entries.values())
                popped.append([*entries.values()])
        return popped

    @property
    def next_due(self) -> float:
        """The time from which `pop` has something to give."""
        return min((lane.rate_limit.free_at for lane in self._lanes.values() if lane.units), default=inf)

    def entries(self) -> list[Entry]:
        """Returns the entries that have been popped, and then the others in the order in which they would be."""
        waiting = (entry for lane in self._lanes.values() for unit in lane.units.values() for entry in unit.values())
        return [*self._popped.values(), *waiting]

    def wants(self, entry: Entry) -> bool:
        """Says whether this entry has been neither withdrawn, replaced nor ended."""
        return self._entries.get(entry.uid) is entry

    def accept(self, entry: Entry) -> None:
        """Ends a popped entry that the API took. The rest of its job follows, even if withdrawn in the meantime."""
        self.drop(entry)
        if entry.must_follow:
            return
        for peer in sorted(entry.peers, key=lambda peer: peer.uid):
            peer.must_follow = True
            if self._admit(peer):
                self._popped[peer.uid] = peer

    def drop(self, entry: Entry) -> None:
        """Ends a popped entry. A newer one for the same pod is left alone."""
        entry.peers.discard(entry)
        if self.wants(entry):
            self._remove(entry)

    def _admit(self, entry: Entry) -> bool:
        if existing := self._entries.get(entry.uid):
            if existing.rank <= entry.rank:
                return False
            self._remove(existing)
        self._entries[entry.uid] = entry
        return True

    def _remove(self, entry: Entry) -> None:
        del self._entries[entry.uid]
        if not self._popped.pop(entry.uid, None):
            units = self._lanes[entry.rank].units
            del units[entry.unit][entry.uid]
            if not units[entry.unit]:
                del units[entry.unit]


def _link_peers(entries: Iterable[Entry]) -> None:
    jobs: defaultdict[WholeJob, set[Entry]] = defaultdict(set)
    for entry in entries:
        if job := entry.request.whole_job:
            entry.peers = jobs[job]
            entry.peers.add(entry)
