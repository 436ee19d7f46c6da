"""Room that is idle, and yet is kept from some jobs because another has the better right to it.

There are three kinds of reservation:

- `shares.py` keeps borrowers off the nodes that a job within its queue's share is waiting for;
- `replacements.py` keeps room for the pods that are to replace moved ones;
- `lost_members.py` keeps a gang's lost node from its peers for a few seconds;
- `backfill.py` keeps room for a job at the earliest time at which it will fit. Others may use that room only if they
  will not delay it. `planner.py` works that time out, from when `timeline.py` expects pods to leave.

Each kind gives node masks, and `Cycle.constraints` is the one place that applies them. That is all that they share, so
they have no common type. The first binds every borrower alike, the second goes by a job's class, and the third must
also see the job's run time and where its pods have landed.

Constraints are made from the reservations, so these cannot be given any. To judge whether waiting would let a job in,
`planner.py` and `shares.py` ask about its queue's limit and share themselves. `borrowing.py` says whether a job is
within its share. Reservations are worked out afresh from the cluster, so none has to be stored.
"""
