"""Chooses whom to evict so that a waiting job can start.

`search.py` leads. It finds the fewest priority bands that could be enough, and has `greedy.py` search them. A plan
(`plan.py`) gives each pod of the preemptor the node that costs least to clear, which `candidates.py` works out, and
then reprieves every victim that turns out not to be needed. `prices.py` lets all preemptors share most of that work.
`exact.py` finds what a greedy plan misses. `rules.py` says who may go, and `units.py` what can be taken from a job.

Every victim of a proposal has a ground and no guard, none could be put back, and with all of them gone the preemptor's
whole minimum fits. Nothing here evicts: a proposal only stands in a transaction until the cycle decides on it.
"""
