"""`lahar explain` says why one job waits, what would start it, and when it is likely to start.

A reason names only the first limit that a job runs into. Whether raising that limit helps depends on the limits behind
it, and on the jobs ahead, which get the new room first. So this package has no model of the scheduler of its own. It
changes its private copy of the cluster, runs the real cycle, reads the decisions, and takes everything back.

The invariant is that every change which is offered has started or admitted the job in such a simulation. Work is
counted and not timed, so the same input gives the same answer on every machine. Start reading at `explainer.py`.

All that takes the right to read the whole cluster. Without it, `written.py` repeats what the scheduler wrote.
"""
