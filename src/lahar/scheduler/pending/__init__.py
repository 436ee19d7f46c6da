"""Keeps what the scheduler knows of the jobs that are not running in full.

`jobs.py` files each waiting job in a class with the jobs that need the same, and lets a class sleep once a count has
shown that it cannot start. `sizes.py` has the classes' sizes in arrays, and `lines.py` their jobs in order.
`admitted.py` sums up what admitted jobs have been told they can have. `nominations.py` holds the room that is being
freed for particular pods, and `broken_gangs.py` knows the gangs that lack a member.

All of this is an index of the cluster's records. It is brought up to date job by job, so a cycle costs what has
changed, and none of it changes a decision: a new process builds the same from the objects.
"""
