"""Persistent volumes, as the first allocator.

A pod can go only where each of its claims has a volume, or can get one. So the pods of a gang compete for free volumes,
for provisioners' capacity and for attach slots, before any of that is written to the API server. `catalog.py` keeps the
storage objects, `mounts.py` says what a claim asks of a node, `stock.py` matches claims with free volumes, `ledger.py`
records what pods have been given, and `allocator.py` answers the scheduler.

The invariant is that all which a pod has been given follows from its node. Whatever takes the pod off its node gives it
back, so no volume is given twice and a rollback needs nothing more.
"""
