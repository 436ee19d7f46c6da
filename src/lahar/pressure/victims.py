"""The choice of one victim among the pods that may go."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from math import inf
from typing import Any

from msgspec.structs import replace

from lahar.pressure.departures import Departures
from lahar.pressure.gangs import NO_GANG, Gang
from lahar.pressure.pods import Pod

_NEGLIGIBLE = 0.01
"""Of the shortfall."""
_GANGS_AT_ONCE = 16


def worth_evicting(pods: Sequence[Pod], reliefs: Mapping[str, float], shortfall: float) -> list[Pod]:
    """None unless together they cure the shortage. Those that would hardly help stay, if the others are enough."""
    for least in (shortfall * _NEGLIGIBLE, 0):
        useful = [pod for pod in pods if reliefs.get(pod.uid, 0) > least]
        if sum(reliefs[pod.uid] for pod in useful) >= shortfall:
            return useful
    return []


def count_to_cure(ranked: Sequence[Pod], reliefs: Mapping[str, float], shortfall: float) -> int:
    return 1 + sum(freed < shortfall for freed in accumulate(reliefs[pod.uid] for pod in ranked))


class Ranking:
    def __init__(
        self, on_node: Sequence[Pod], gangs: Mapping[str, Gang], departures: Departures, failed_at: Mapping[str, float]
    ) -> None:
        self.unread: set[str] = set()
        """The gangs for want of which no choice could be made."""
        self._on_node = on_node
        self._gangs = gangs
        self._departures = departures
        self._failed_at = failed_at

    def order(self, pods: Iterable[Pod], key: Callable[[Pod], tuple[Any, ...]]) -> list[Pod]:
        """An unread gang is taken to need nobody. So once the gangs at the front are read, no other need be."""
        leaving = Counter(pod.gang for pod in self._on_node if self._departures.has_begun(pod))
        lost = self._departures.needed_members()

        def judged(pod: Pod) -> Pod:
            gang = self._gangs.get(pod.gang or "", NO_GANG)
            return replace(pod, is_needed=gang.needs(pod, leaving[pod.gang], lost.get(pod.gang, ())))

        return sorted(
            map(judged, pods), key=lambda pod: (self._failed_at.get(pod.uid, -inf), key(pod), pod.metadata.key)
        )

    def is_sure_of(self, ranked: Sequence[Pod], front: int) -> bool:
        """Whether the gangs of the first pods have been read. If not, it asks for them and for some that follow."""
        if all(pod.gang is None or pod.gang in self._gangs for pod in ranked[:front]):
            return True
        unread = dict.fromkeys(pod.gang for pod in ranked if pod.gang and pod.gang not in self._gangs)
        self.unread.update([*unread][:_GANGS_AT_ONCE])
        return False
