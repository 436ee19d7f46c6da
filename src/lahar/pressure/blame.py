"""Which pods a shortage may be blamed on, judged only by what they use and what they requested.

Priorities, gangs, exemptions and refusals play no part here. A tenant can arrange all of those for its own pods, and
they must not move an eviction onto a neighbour.
"""

from collections.abc import Mapping, Sequence

from lahar.pressure.pods import Pod

FAR_MORE = 4
"""A pod is not evicted in place of pods that are more than this many times as far over their requests."""
FAR_MORE_THAN_BORROWERS = 10
"""The same, for all batch pods in borrowed room together. Evicting so little for so large a hog only buys a moment."""


def to_blame(pods: Sequence[Pod], resource: str, reliefs: Mapping[str, float], shortfall: float) -> list[Pod]:
    """Returns the pods that may be evicted for this shortage, if nothing else keeps them.

    `pods` must include those that cannot be evicted. If one of them has caused the shortage, its neighbours are then
    spared, and the kubelet is left to evict it.
    """
    holders = [pod for pod in pods if reliefs.get(pod.uid)]
    over_reserved = {pod.uid: pod.use_over(pod.reserved, resource, reliefs[pod.uid]) for pod in holders}
    # These batch pods run in room that is not theirs. They give way to the others, and are compared with each other.
    borrowers = {
        pod.uid: pod.use_over(pod.request, resource, reliefs[pod.uid])
        for pod in holders
        if pod.is_batch and over_reserved[pod.uid]
    }
    worst, worst_borrowers = (_over_request_of_worst(each, reliefs, shortfall) for each in (over_reserved, borrowers))
    borrowers_matter = FAR_MORE_THAN_BORROWERS * sum(over_reserved[uid] for uid in borrowers) >= worst

    def is_to_blame(pod: Pod) -> bool:
        if pod.uid in borrowers:
            return borrowers_matter and FAR_MORE * borrowers[pod.uid] >= worst_borrowers
        over = over_reserved[pod.uid]
        return FAR_MORE * over >= worst and (over > 0 or pod.is_batch)

    return [pod for pod in holders if is_to_blame(pod)]


def _over_request_of_worst(over: Mapping[str, float], reliefs: Mapping[str, float], shortfall: float) -> float:
    """Takes the pods that are furthest over their requests until they are enough, and returns how far the last is."""
    for uid in sorted(over, key=over.__getitem__, reverse=True):
        shortfall -= reliefs[uid]
        if shortfall <= 0:
            return over[uid]
    return 0
