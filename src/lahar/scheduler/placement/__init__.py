"""Finds nodes for a `Need` under `Constraints`: for all of its pods, or for none.

`search.py` leads. It tries a few orders of the pods, and `attempt.py` makes one greedy pass for each. `placer.py`
chooses each pod's node from the scores that `ranking.py` keeps. For a job with a network topology, `domain_search.py`
first picks the rack or the row.

`counts.py` says how many pods each node could take without placing any. A count that is too small is a proof that no
order can succeed, and the rest of the scheduler relies on that. A count that is large enough promises nothing.
"""
