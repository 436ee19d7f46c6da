"""The eviction queue.

An entry outlives its pop: it stays until `accept` or `drop`. So it can still be withdrawn, and whoever popped it
asks `wants` before each attempt.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import inf

from lahar.eviction_queue.requests import Lane, Request, Unit, WholeJob

BURST_SECONDS = 1.0
"""How much unused time is saved up, so that a caller who comes a little late loses none of the rate."""

_AHEAD_OF_ALL_LANES = 0


@dataclass(slots=True)
class Pace:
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
    request: Request
    unit: Unit
    must_follow: bool
    """Another pod of its job has been accepted."""
    peers: set["Entry"] = field(default_factory=set, repr=False)
    """The entries of its whole job that were popped with it and have not ended."""

    @property
    def uid(self) -> str:
        return self.request.pod.uid

    @property
    def rank(self) -> int:
        return _AHEAD_OF_ALL_LANES if self.must_follow else self.unit.lane


@dataclass(slots=True)
class _Line:
    pace: Pace = field(default_factory=Pace)
    units: OrderedDict[Unit, dict[str, Entry]] = field(default_factory=OrderedDict)


class EvictionQueue:
    def __init__(self) -> None:
        self._lines = {rank: _Line() for rank in (_AHEAD_OF_ALL_LANES, *Lane)}
        self._entries: dict[str, Entry] = {}
        self._popped: dict[str, Entry] = {}

    def set_rate(self, lane: Lane, pods_per_second: float) -> None:
        """Until this is called, a lane has no limit."""
        self._lines[lane].pace.pods_per_second = pods_per_second

    def add(self, units: Sequence[Unit], *, replacing: str | None = None) -> None:
        """A pod that has an entry keeps it, unless the new one is more urgent.

        The producer named by `replacing` loses its earlier entries, but for those popped and asked for again.
        """
        if replacing is not None:
            on_their_way = {request.pod.uid for unit in units for request in unit.requests} & self._popped.keys()
            earlier = {uid for uid, entry in self._entries.items() if entry.unit.producer == replacing}
            self.withdraw(earlier - on_their_way)
        for unit in units:
            for request in unit.requests:
                entry = Entry(request, unit, must_follow=unit.is_under_way)
                if self._admit(entry):
                    self._lines[entry.rank].units.setdefault(unit, {})[entry.uid] = entry

    def withdraw(self, uids: Iterable[str]) -> list[Entry]:
        """Returns the entries that it took out. Those that must follow stay."""
        withdrawn = []
        for uid in uids:
            if (entry := self._entries.get(uid)) and not entry.must_follow:
                self._remove(entry)
                withdrawn.append(entry)
        return withdrawn

    def pop(self, now: float, limit: int | None = None) -> list[list[Entry]]:
        """The entries of each unit whose turn has come. The last unit may overdraw the limit, which counts pods."""
        room = inf if limit is None else limit
        popped = []
        for line in self._lines.values():
            while line.units and room > 0 and line.pace.free_at <= now:
                _, entries = line.units.popitem(last=False)
                line.pace.charge(len(entries), now)
                room -= len(entries)
                self._popped |= entries
                _introduce_peers(entries.values())
                popped.append([*entries.values()])
        return popped

    @property
    def next_due(self) -> float:
        """From when `pop` has something to give."""
        return min((line.pace.free_at for line in self._lines.values() if line.units), default=inf)

    def entries(self) -> list[Entry]:
        """Those that have been popped, and then the others in the order in which they would be."""
        waiting = (entry for line in self._lines.values() for unit in line.units.values() for entry in unit.values())
        return [*self._popped.values(), *waiting]

    def wants(self, entry: Entry) -> bool:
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
        if rival := self._entries.get(entry.uid):
            if rival.rank <= entry.rank:
                return False
            self._remove(rival)
        self._entries[entry.uid] = entry
        return True

    def _remove(self, entry: Entry) -> None:
        del self._entries[entry.uid]
        if not self._popped.pop(entry.uid, None):
            units = self._lines[entry.rank].units
            del units[entry.unit][entry.uid]
            if not units[entry.unit]:
                del units[entry.unit]


def _introduce_peers(entries: Iterable[Entry]) -> None:
    jobs: defaultdict[WholeJob, set[Entry]] = defaultdict(set)
    for entry in entries:
        if job := entry.request.whole_job:
            entry.peers = jobs[job]
            entry.peers.add(entry)
