"""The values in which the rest of the scheduler thinks.

A waiting job's next step is a `Need`. A search looks for nodes for it under `Constraints`, and returns a `Proposal` or
a `Reason`. A proposal that is kept becomes a decision, which the cycle yields to its driver.

A need names no job and a decision holds no record of the cluster. So equal jobs can share one answer, and a decision
stays true to what was decided while the cluster moves on.
"""
